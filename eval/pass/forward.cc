#include "eval/pass/forward.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <tuple>

#include "eval/model/gains.h"
#include "kernels/convert.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

int64_t block_start(int64_t row) { return row / kBlockRows * kBlockRows; }

}  // namespace

Evaluator::Evaluator(const Model& model, std::unique_ptr<Backend> backend, const MemoryPlan& plan)
    : model_(model),
      config_(model.config),
      plan_(plan),
      backend_(std::move(backend)),
      weights_(backend_->load(model.weights, plan.resident_layers)),
      memory_(backend_->allocate(plan.activation_bytes)),
      work_(config_, plan.limits, plan.shape.chunk_rows, backend_->operand_dtype(), memory_.get()),
      kept_(*backend_, plan) {
  backend_->reserve(plan.shape);
}

PassResult Evaluator::run(const PassRequest& request) {
  const auto began = std::chrono::steady_clock::now();
  check(request);
  PassResult result = request.input.generates() ? generate(request) : run_once(request);
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  return result;
}

PassResult Evaluator::run_once(const PassRequest& request) {
  const PassInput& input = request.input;
  const PackedRows rows(input);
  std::optional<Answers> answers;
  if (input.outputs.gradient || (input.reference && rows.branches > 0)) {
    answers.emplace(*backend_, config_, weights_->shared(), work_.answers, input, rows,
                    work_.residual.slice(rows.context, rows.branches));
  }
  if (answers && input.reference) {
    Context context = input.context;
    if (context.kept_under) context.kept_under = input.reference;
    run_rows(rows, context, *input.reference, false);
    answers->hold_reference();
  }
  const KeptContext* kept = run_rows(rows, input.context, request.scaling, input.outputs.gradient);
  const RowScores own = score(rows, rows.scored, input.outputs.first_choices);
  RowScores branches;
  Gradient gradient;
  if (!answers) {
    branches = score(rows, {rows.context, rows.size()}, true);
  } else if (!input.outputs.gradient) {
    branches = answers->score();
  } else {
    std::tie(branches, gradient) = differentiate(request, rows, *answers, kept);
  }
  PassResult result = make_result(input, rows, own, branches);
  result.gradient = std::move(gradient);
  return result;
}

void Evaluator::check(const PassRequest& request) const {
  const PassInput& input = request.input;
  PassLimits needed = plan_.limits;
  needed.cover(input);
  const auto fits = [&](const Scaling& scaling) {
    const HeadGains& gains = scaling.gains;
    const int64_t heads = gains.empty() ? 0 : config_.layers * config_.attention.heads;
    return std::ssize(scaling.factors) == config_.rope.rotary.pairs &&
           std::ssize(gains.query) == heads && std::ssize(gains.output) == heads;
  };
  if (needed != plan_.limits || !fits(request.scaling) ||
      !fits(input.context.kept_under.value_or(request.scaling)) ||
      !fits(input.reference.value_or(request.scaling)) ||
      (input.outputs.gradient && needed.gradient_rows > plan_.shape.chunk_rows)) {
    throw std::invalid_argument("a pass that this evaluator was not made for");
  }
  if (input.outputs.gradient && (!has_gradients(config_) || request.scaling.dual_chunks.size > 0)) {
    throw std::invalid_argument("linear attention and Dual Chunk Attention have no gradient");
  }
  const auto check_tokens = [&](const std::vector<Token>& tokens) {
    for (const Token token : tokens) {
      if (token >= 0 && token < config_.vocabulary) continue;
      throw InputError(
          "token id {} is outside the model's vocabulary of {}; does the tokenizer belong to this "
          "model?",
          token, config_.vocabulary);
    }
  };
  check_tokens(input.context.tokens);
  for (const Branch& branch : input.branches) check_tokens(branch.tokens);
}

const KeptContext* Evaluator::run_rows(const PackedRows& rows, const Context& context,
                                       const Scaling& scaling, bool taped) {
  if (rows.size() == 0) return nullptr;
  KeptContext* place = context.kept_under && rows.context > 0 ? &kept(context) : nullptr;
  run_layers(rows, scaling, place == nullptr ? ContextUse::read : ContextUse::recall, place, taped);
  return place;
}

KeptContext& Evaluator::kept(const Context& context) {
  KeptContext& place = kept_.place_for(context);
  if (!place.context) {
    run_layers(PackedRows({.context = context}), *context.kept_under, ContextUse::keep, &place,
               false);
    place.context = context;
  }
  return place;
}

void Evaluator::run_layers(const PackedRows& rows, const Scaling& scaling, ContextUse use,
                           KeptContext* kept, bool taped) {
  upload(*backend_, rows.tokens, work_.tokens);
  upload(*backend_, rows.branch_rows, work_.branch_rows);
  upload(*backend_, rows.points, work_.branch_points);
  const PassRotary rotary = make_rotary(rows, scaling);
  embed(rows, use != ContextUse::recall);
  const PassRows places = places_of(rows, use);

  const int64_t chunk = plan_.shape.chunk_rows;
  const int64_t with_keys = config_.layers_with_keys();
  const int64_t first_scored = rows.scored.empty() ? rows.context : block_start(rows.scored.begin);
  for (int64_t index = 0; index < config_.layers; ++index) {
    LayerStep step = layer_step(index, rotary, places);
    const int64_t first_needed = index + 1 < with_keys ? 0 : first_scored;
    const auto run_chunks = [&](KeyRange range) {
      for (step.first = range.begin; step.first < range.end; step.first += chunk) {
        const int64_t end = std::min(step.first + chunk, range.end);
        const int64_t from = std::clamp(first_needed, step.first, end);
        step.in = work_.normed.slice(0, end - step.first);
        step.out = work_.residual.slice(from, end - from);
        run_layer(step);
      }
    };
    if (use == ContextUse::recall) {
      recall(step, *kept);
    } else {
      run_chunks({0, rows.context});
    }
    if (use == ContextUse::keep && index < with_keys)
      kept->save(index, part_of(step, kMixer).sublayer.kept(rows.context, std::ssize(rows.points)));
    if (taped) step.tape = &work_.gradient.tapes[index];
    run_chunks({rows.context, rows.size()});
  }
}

PassRows Evaluator::places_of(const PackedRows& rows, ContextUse use) const {
  return {rows.context,
          {rows.branch_rows.data(), work_.branch_rows},
          rows.points,
          work_.branch_points,
          use == ContextUse::keep,
          work_.tokens,
          work_.tokens + rows.token_of(rows.context)};
}

LayerStep Evaluator::layer_step(int64_t layer, const PassRotary& rotary, const PassRows& places) {
  return {*backend_,
          config_,
          rotary,
          places,
          layer,
          weights_->layer(layer),
          model_.weights.layers[layer],
          weights_->shared()};
}

void Evaluator::recall(LayerStep layer, const KeptContext& kept) {
  if (layer.kind().sharing == KeySharing::borrows) return;
  const Sublayer& mixer = part_of(layer, kMixer).sublayer;
  const int64_t rows = layer.rows.context;
  kept.restore(layer.layer, mixer.kept(rows, std::ssize(layer.rows.points)));
  for (layer.first = 0; layer.first < rows; layer.first += plan_.shape.chunk_rows) {
    layer.in = work_.normed.slice(0, std::min(plan_.shape.chunk_rows, rows - layer.first));
    mixer.recall(layer);
  }
}

void Evaluator::embed(const PackedRows& rows, bool with_context) {
  for (const KeyRange& range :
       {KeyRange{0, with_context ? rows.context : 0}, KeyRange{rows.context, rows.size()}}) {
    if (range.empty()) continue;
    backend_->embed(weights_->shared()[kEmbedding], config_.embedding_gain,
                    work_.tokens + rows.token_of(range.begin),
                    work_.residual.slice(range.begin, range.end - range.begin));
  }
}

PassRotary Evaluator::make_rotary(const PackedRows& rows, const Scaling& scaling) {
  const Rotary& rotary = config_.rope.rotary;
  std::vector<double> frequencies(2 * rotary.pairs);
  for (int64_t pair = 0; pair < rotary.pairs; ++pair) {
    frequencies[pair] = config_.frequency(pair) / scaling.factors[pair];
    frequencies[rotary.pairs + pair] = config_.frequency(pair);
  }
  const Rotary local{config_.local_rotary_width() / 2, config_.local_base};
  for (int64_t pair = 0; pair < local.pairs; ++pair) frequencies.push_back(local.frequency(pair));
  std::vector<int64_t> positions = rows.positions();
  upload(*backend_, positions, work_.positions);
  upload(*backend_, frequencies, work_.frequencies);
  if (config_.local_base > 0) {
    const double* fixed = work_.frequencies + 2 * rotary.pairs;
    backend_->rotary_table({work_.positions, fixed, fixed},
                           work_.local_table.slice(0, rows.size()));
  }
  if (scaling.dual_chunks.size > 0) {
    for (int64_t& position : positions) position %= scaling.dual_chunks.span();
    upload(*backend_, positions, work_.positions);
  }
  const RotaryAngles angles{work_.positions, work_.frequencies, work_.frequencies + rotary.pairs,
                            scaling.start_tokens, scaling.attention_factor};
  backend_->rotary_table(angles, work_.rotary_table.slice(0, rows.size()));
  return {scaling, angles, work_.rotary_table, work_.local_table};
}

void Evaluator::run_layer(LayerStep step) {
  const PartOfLayer mixer = part_of(step, kMixer);
  const Norm second_norm = part_of(step, kFeedForward).before;
  const bool parallel = config_.parallel_residual;
  const Matrix second_in = step.like_out(parallel ? work_.normed_beside : work_.normed);

  // Later rows depend on every row, so the mixer sees also those whose result is not needed.
  backend_->normalise(step.at_in(work_.residual), mixer.before, step.in);
  if (step.out.rows == 0) return mixer.sublayer.run(step);
  if (parallel) backend_->normalise(step.out, second_norm, second_in);
  add_part(step, kMixer);

  if (!parallel) backend_->normalise(step.out, second_norm, second_in);
  step.first = step.first_out();
  step.in = second_in;
  add_part(step, kFeedForward);

  if (config_.layer_embedding > 0) {
    backend_->normalise(step.out, {}, second_in);
    add_part(step, kOwnEmbedding);
  }
  apply_layer_gain(step, step.out);
}

void Evaluator::apply_layer_gain(const LayerStep& step, Matrix residual) {
  for (const float gain : floats_of(step.host_weights[kLayerGain])) backend_->scale(gain, residual);
}

Evaluator::PartOfLayer Evaluator::part_of(const LayerStep& step, LayerPart part) const {
  const LayerKind& kind = step.kind();
  const std::span<const Weight> layer = step.weights;
  if (part == kMixer) {
    return {*work_.sublayers.at(kind.mixer), config_.norm(layer[kMixerNorm], layer[kMixerNormBias]),
            config_.norm(layer[kAfterMixerNorm]), kind.mixer_gains};
  }
  if (part == kOwnEmbedding)
    return {*work_.sublayers.at(&kLayerEmbedding), {}, config_.norm(layer[kAfterEmbeddingNorm])};
  return {*work_.sublayers.at(kind.feed_forward),
          config_.norm(layer[kFeedForwardNorm], layer[kFeedForwardNormBias]),
          config_.norm(layer[kAfterFeedForwardNorm]), kind.feed_forward_gains};
}

void Evaluator::add_part(LayerStep step, LayerPart part) {
  const auto [sublayer, before, after, gains] = part_of(step, part);
  const Matrix residual = step.out;
  const LayerTape* tape = step.tape;
  if (tape != nullptr && tape->inputs[part].cols > 0) step.record(residual, tape->inputs[part]);
  const bool in_stream = config_.family.norms == NormPlaces::in_stream;
  if (config_.family.norms == NormPlaces::before && gains.branch == 1) {
    sublayer.run(step);
  } else if (config_.family.norms == NormPlaces::before || in_stream) {
    if (in_stream) backend_->normalise(residual, before, residual);
    backend_->scale(gains.input / gains.branch, residual);
    sublayer.run(step);
    backend_->scale(gains.branch, residual);
  } else {
    step.out = step.like_out(tape == nullptr ? work_.branch : tape->results[part]);
    backend_->scale(0, step.out);
    sublayer.run(step);
    backend_->add_normalised(step.out, after, residual);
  }
}

RowScores Evaluator::score(const PackedRows& rows, KeyRange scored, bool choose) {
  if (scored.empty()) return {};
  const std::span<const Weight> shared = weights_->shared();
  const int64_t chunk = plan_.shape.chunk_rows;
  for (int64_t first = block_start(scored.begin); first < scored.end; first += chunk) {
    const Matrix normed = work_.normed.slice(0, std::min(chunk, scored.end - first));
    backend_->normalise(work_.residual.slice(first, normed.rows),
                        config_.norm(shared[kFinalNorm], shared[kFinalNormBias]), normed);
    if (config_.logit_gain != 1) backend_->scale(config_.logit_gain, normed);
    backend_->cross_entropy(normed, {shared[kHead], config_.logit_cap, shared[kHeadBias]},
                            work_.tokens + rows.target_of(first), work_.nll + first,
                            choose ? work_.choices + first : nullptr);
  }
  const int64_t count = scored.end - scored.begin;
  return {download(*backend_, work_.nll + scored.begin, count),
          choose ? download(*backend_, work_.choices + scored.begin, count) : std::vector<float>()};
}

}  // namespace ropesearch
