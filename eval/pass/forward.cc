#include "eval/pass/forward.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "kernels/error.h"

namespace ropesearch {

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
  const PassInput& input = request.input;
  check(request);
  const PackedRows rows(input);
  if (rows.size() > 0 && input.context.kept_under) {
    run_layers(rows, request.scaling, ContextUse::recall, &kept(input.context));
  } else if (rows.size() > 0) {
    run_layers(rows, request.scaling, ContextUse::read, nullptr);
  }
  const RowScores own = score(rows, rows.scored, input.outputs.first_choices);
  PassResult result = make_result(input, rows, own, score(rows, {rows.context, rows.size()}, true));
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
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
      !fits(input.context.kept_under.value_or(request.scaling))) {
    throw std::invalid_argument("a pass that this evaluator was not made for");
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

const KeptContext& Evaluator::kept(const Context& context) {
  KeptContext& place = kept_.place_for(context);
  if (!place.context) {
    run_layers(PackedRows({.context = context}), *context.kept_under, ContextUse::keep, &place);
    place.context = context;
  }
  return place;
}

void Evaluator::run_layers(const PackedRows& rows, const Scaling& scaling, ContextUse use,
                           const KeptContext* kept) {
  upload(*backend_, rows.tokens, work_.tokens);
  upload(*backend_, rows.branch_rows, work_.branch_rows);
  upload(*backend_, rows.points, work_.branch_points);
  const PassRotary rotary = make_rotary(rows, scaling);
  embed(rows, use != ContextUse::recall);
  const PassRows places{rows.context,
                        {rows.branch_rows.data(), work_.branch_rows},
                        rows.points,
                        work_.branch_points,
                        use == ContextUse::keep};

  const int64_t chunk = plan_.shape.chunk_rows;
  const int64_t first_scored =
      rows.scored.empty() ? rows.context : rows.scored.begin / kBlockRows * kBlockRows;
  int64_t kept_offset = 0;
  for (int64_t index = 0; index < config_.layers; ++index) {
    const std::span<const Weight> weights = weights_->layer(index);
    const Sublayer& mixer = *work_.sublayers.at(config_.kinds[index].mixer);
    const int64_t first_needed = index + 1 < config_.layers ? 0 : first_scored;
    const auto run_chunks = [&](KeyRange range, bool recall) {
      for (int64_t first = range.begin; first < range.end; first += chunk) {
        const int64_t end = std::min(first + chunk, range.end);
        const int64_t from = std::clamp(first_needed, first, end);
        const LayerStep step{*backend_,
                             config_,
                             rotary,
                             places,
                             index,
                             weights,
                             model_.weights.layers[index],
                             first,
                             work_.normed.slice(0, end - first),
                             work_.residual.slice(from, end - from)};
        if (recall) {
          mixer.recall(step);
        } else {
          run_layer(step);
        }
      }
    };
    const std::vector<Region> regions = mixer.kept(rows.context, std::ssize(rows.points));
    if (use == ContextUse::recall) kept_offset = kept->restore(regions, kept_offset);
    run_chunks({0, rows.context}, use == ContextUse::recall);
    if (use == ContextUse::keep) kept_offset = kept->save(regions, kept_offset);
    run_chunks({rows.context, rows.size()}, false);
  }
}

void Evaluator::embed(const PackedRows& rows, bool with_context) {
  const float scale =
      config_.family.scaled_embedding ? std::sqrt(static_cast<float>(config_.hidden)) : 1;
  for (const KeyRange& range :
       {KeyRange{0, with_context ? rows.context : 0}, KeyRange{rows.context, rows.size()}}) {
    if (range.empty()) continue;
    backend_->embed(weights_->shared()[kEmbedding], scale,
                    work_.tokens + rows.token_of(range.begin),
                    work_.residual.slice(range.begin, range.end - range.begin));
  }
}

PassRotary Evaluator::make_rotary(const PackedRows& rows, const Scaling& scaling) {
  const Rotary& rotary = config_.rope.rotary;
  std::vector<double> frequencies(3 * rotary.pairs);
  const Rotary local{rotary.pairs, config_.local_base > 0 ? config_.local_base : rotary.base};
  for (int64_t pair = 0; pair < rotary.pairs; ++pair) {
    frequencies[pair] = rotary.frequency(pair) / scaling.factors[pair];
    frequencies[rotary.pairs + pair] = rotary.frequency(pair);
    frequencies[2 * rotary.pairs + pair] = local.frequency(pair);
  }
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
  const std::span<const Weight> layer = step.weights;
  const LayerKind& kind = step.kind();
  const Norm first_norm = config_.norm(layer[kMixerNorm], layer[kMixerNormBias]);
  const Norm second_norm = config_.norm(layer[kFeedForwardNorm], layer[kFeedForwardNormBias]);
  const bool parallel = config_.parallel_residual;
  const Matrix second_in = step.like_out(parallel ? work_.normed_beside : work_.normed);

  // Later rows depend on every row, so the mixer sees also those whose result is not needed.
  backend_->normalise(step.at_in(work_.residual), first_norm, step.in);
  if (step.out.rows == 0) return work_.sublayers.at(kind.mixer)->run(step);
  if (parallel) backend_->normalise(step.out, second_norm, second_in);
  add_sublayer(kind.mixer, step, first_norm, layer[kAfterMixerNorm], kind.mixer_gains);

  if (!parallel) backend_->normalise(step.out, second_norm, second_in);
  step.first = step.first_out();
  step.in = second_in;
  add_sublayer(kind.feed_forward, step, second_norm, layer[kAfterFeedForwardNorm],
               kind.feed_forward_gains);
}

void Evaluator::add_sublayer(const SublayerKind* kind, LayerStep step, const Norm& before,
                             const Weight& gain_after, ResidualGains gains) {
  const Sublayer& sublayer = *work_.sublayers.at(kind);
  const Matrix residual = step.out;
  if (config_.family.norms == NormPlaces::before) {
    sublayer.run(step);
  } else if (config_.family.norms == NormPlaces::in_stream) {
    backend_->normalise(residual, before, residual);
    backend_->scale(gains.input / gains.branch, residual);
    sublayer.run(step);
    backend_->scale(gains.branch, residual);
  } else {
    step.out = step.like_out(work_.branch);
    backend_->scale(0, step.out);
    sublayer.run(step);
    backend_->add_normalised(step.out, config_.norm(gain_after), residual);
  }
}

RowScores Evaluator::score(const PackedRows& rows, KeyRange scored, bool choose) {
  if (scored.empty()) return {};
  const std::span<const Weight> shared = weights_->shared();
  const int64_t chunk = plan_.shape.chunk_rows;
  for (int64_t first = scored.begin / kBlockRows * kBlockRows; first < scored.end; first += chunk) {
    const Matrix normed = work_.normed.slice(0, std::min(chunk, scored.end - first));
    backend_->normalise(work_.residual.slice(first, normed.rows),
                        config_.norm(shared[kFinalNorm], shared[kFinalNormBias]), normed);
    backend_->cross_entropy(normed, {shared[kHead], config_.logit_cap},
                            work_.tokens + rows.target_of(first), work_.nll + first,
                            choose ? work_.choices + first : nullptr);
  }
  const auto download = [&](const float* all) {
    std::vector<float> values(scored.end - scored.begin);
    backend_->download(reinterpret_cast<const std::byte*>(all + scored.begin),
                       std::as_writable_bytes(std::span(values)));
    return values;
  };
  return {download(work_.nll), choose ? download(work_.choices) : std::vector<float>()};
}

}  // namespace ropesearch
