#include "eval/pass/forward.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "kernels/error.h"

namespace ropesearch {

Evaluator::Evaluator(const Model& model, std::unique_ptr<Backend> backend, const MemoryPlan& plan)
    : model_(model),
      config_(model.config),
      plan_(plan),
      backend_(std::move(backend)),
      weights_(backend_->load(model.weights, plan.resident_layers)),
      memory_(backend_->allocate(plan.activation_bytes)),
      work_(config_, plan.shape, backend_->operand_dtype(), memory_.get()) {
  backend_->reserve(plan.shape);
}

PassResult Evaluator::run(const PassRequest& request) {
  const PassInput& input = request.input;
  if (!input.branches.empty()) throw std::invalid_argument("a pass takes no branches");
  const auto began = std::chrono::steady_clock::now();
  const int64_t first = input.first_scored();
  std::vector<float> choices;
  const std::vector<float> nll = losses(input.context.tokens, request.scaling, first,
                                        input.outputs.first_choices ? &choices : nullptr);
  PassResult result{.first_choices = {choices.begin(), choices.end()}};
  for (const Spans& spans : input.sums) {
    double& sum = result.sums.emplace_back();
    for (size_t i = 0; i < spans.size(); i += 2) {
      sum = std::accumulate(nll.begin() + (spans[i] - first), nll.begin() + (spans[i + 1] - first),
                            sum);
    }
  }
  if (input.outputs.token_losses) result.token_losses = nll;
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  return result;
}

std::vector<float> Evaluator::losses(std::span<const Token> tokens, const Scaling& scaling,
                                     int64_t first_scored, std::vector<float>* choices) {
  const int64_t length = std::ssize(tokens);
  if (length > plan_.shape.length || first_scored < 1 || first_scored >= length ||
      std::ssize(scaling.factors) != config_.rope.rotary.pairs) {
    throw std::invalid_argument("a sequence or scaling that this evaluator was not made for");
  }
  const PassRotary rotary = begin(tokens, scaling);

  // Row r predicts token r + 1, so the last token is only a target.
  const int64_t rows = length - 1;
  const int64_t chunk = plan_.shape.chunk_rows;
  const int64_t first_needed = (first_scored - 1) / kBlockRows * kBlockRows;
  for (int64_t index = 0; index < config_.layers; ++index) {
    const std::span<const Weight> weights = weights_->layer(index);
    for (int64_t first = 0; first < rows; first += chunk) {
      const int64_t end = std::min(first + chunk, rows);
      const int64_t from =
          index + 1 < config_.layers ? first : std::clamp(first_needed, first, end);
      run_layer({*backend_,
                 config_,
                 rotary,
                 index,
                 weights,
                 model_.weights.layers[index],
                 first,
                 {},
                 work_.residual.slice(from, end - from)},
                work_.residual.slice(first, end - first));
    }
  }
  for (int64_t first = first_needed; first < rows; first += chunk) {
    score(first, std::min(first + chunk, rows), choices != nullptr);
  }

  const auto download = [&](const float* all) {
    std::vector<float> scored(length - first_scored);
    backend_->download(reinterpret_cast<const std::byte*>(all + first_scored - 1),
                       std::as_writable_bytes(std::span(scored)));
    return scored;
  };
  if (choices != nullptr) *choices = download(work_.choices);
  return download(work_.nll);
}

PassRotary Evaluator::begin(std::span<const Token> tokens, const Scaling& scaling) {
  for (const Token token : tokens) {
    if (token < 0 || token >= config_.vocabulary) {
      throw InputError(
          "token id {} is outside the model's vocabulary of {}; does the tokenizer "
          "belong to this model?",
          token, config_.vocabulary);
    }
  }
  const Rotary& rotary = config_.rope.rotary;
  std::vector<double> frequencies(3 * rotary.pairs);
  const Rotary local{rotary.pairs, config_.local_base > 0 ? config_.local_base : rotary.base};
  for (int64_t pair = 0; pair < rotary.pairs; ++pair) {
    frequencies[pair] = rotary.frequency(pair) / scaling.factors[pair];
    frequencies[rotary.pairs + pair] = rotary.frequency(pair);
    frequencies[2 * rotary.pairs + pair] = local.frequency(pair);
  }
  std::vector<int64_t> positions(tokens.size() - 1);
  std::iota(positions.begin(), positions.end(), 0);
  backend_->upload(std::as_bytes(tokens), reinterpret_cast<std::byte*>(work_.tokens));
  upload(*backend_, positions, work_.positions);
  upload(*backend_, frequencies, work_.frequencies);

  const int64_t rows = std::ssize(positions);
  const float scale =
      config_.family.scaled_embedding ? std::sqrt(static_cast<float>(config_.hidden)) : 1;
  backend_->embed(weights_->shared()[kEmbedding], scale, work_.tokens,
                  work_.residual.slice(0, rows));
  if (config_.local_base > 0) {
    const double* fixed = work_.frequencies + 2 * rotary.pairs;
    backend_->rotary_table({work_.positions, fixed, fixed}, work_.local_table.slice(0, rows));
  }
  if (scaling.dual_chunks.size > 0) {
    for (int64_t& position : positions) position %= scaling.dual_chunks.span();
    upload(*backend_, positions, work_.positions);
  }
  const RotaryAngles angles{work_.positions, work_.frequencies, work_.frequencies + rotary.pairs,
                            scaling.start_tokens, scaling.attention_factor};
  backend_->rotary_table(angles, work_.rotary_table.slice(0, rows));
  return {scaling, angles, work_.rotary_table, work_.local_table};
}

void Evaluator::run_layer(LayerStep step, Matrix residual) {
  const std::span<const Weight> layer = step.weights;
  const LayerKind& kind = step.kind();
  const Norm first_norm = config_.norm(layer[kMixerNorm], layer[kMixerNormBias]);
  const Norm second_norm = config_.norm(layer[kFeedForwardNorm], layer[kFeedForwardNormBias]);
  const bool parallel = config_.parallel_residual;
  const Matrix second_in = step.like_out(parallel ? work_.normed_beside : work_.normed);

  // Later rows depend on every row, so the mixer sees also those whose result is not needed.
  step.in = work_.normed.slice(0, residual.rows);
  backend_->normalise(residual, first_norm, step.in);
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

void Evaluator::score(int64_t first, int64_t end, bool choose) {
  const std::span<const Weight> shared = weights_->shared();
  const Matrix normed = work_.normed.slice(0, end - first);
  backend_->normalise(work_.residual.slice(first, normed.rows),
                      config_.norm(shared[kFinalNorm], shared[kFinalNormBias]), normed);
  backend_->cross_entropy(normed, {shared[kHead], config_.logit_cap}, work_.tokens + first + 1,
                          work_.nll + first, choose ? work_.choices + first : nullptr);
}

}  // namespace ropesearch
