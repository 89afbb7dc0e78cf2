#include "eval/model/forward.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/error.h"

namespace ropesearch {
namespace {

Linear projection(std::span<const Weight> layer, LayerWeight index) {
  return {layer[index], layer[index + 1]};
}

template <class T>
void upload(Backend& backend, std::span<const T> from, T* to) {
  backend.upload(std::as_bytes(from), reinterpret_cast<std::byte*>(to));
}

}  // namespace

Evaluator::Evaluator(const Model& model, std::unique_ptr<Backend> backend, const MemoryPlan& plan)
    : config_(model.config),
      plan_(plan),
      backend_(std::move(backend)),
      weights_(backend_->load(model.weights, plan.resident_layers)),
      memory_(backend_->allocate(plan.activation_bytes)),
      work_(config_, plan.shape, backend_->operand_dtype(), memory_.get()) {
  backend_->reserve(plan.shape);
}

std::vector<float> Evaluator::losses(std::span<const Token> tokens, const Scaling& scaling,
                                     int64_t first_scored, std::vector<float>* choices) {
  const int64_t length = std::ssize(tokens);
  if (length > plan_.shape.length || first_scored < 1 || first_scored >= length ||
      std::ssize(scaling.factors) != config_.rope.rotary.pairs) {
    throw std::invalid_argument("a sequence or scaling that this evaluator was not made for");
  }
  begin(tokens, scaling);

  // Row r predicts token r + 1, so the last token is only a target.
  const int64_t rows = length - 1;
  const int64_t chunk = plan_.shape.chunk_rows;
  const int64_t first_needed = (first_scored - 1) / kBlockRows * kBlockRows;
  for (int64_t index = 0; index < config_.layers; ++index) {
    const Layer layer = weights_->layer(index);
    const bool last = index + 1 == config_.layers;
    for (int64_t first = 0; first < rows; first += chunk) {
      run_layer(layer, config_.kinds[index], first, std::min(first + chunk, rows),
                last ? first_needed : 0);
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

void Evaluator::begin(std::span<const Token> tokens, const Scaling& scaling) {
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
  upload<Token>(*backend_, tokens, work_.tokens);
  upload<int64_t>(*backend_, positions, work_.positions);
  upload<double>(*backend_, frequencies, work_.frequencies);

  const int64_t rows = std::ssize(positions);
  const float scale =
      config_.family.scaled_embedding ? std::sqrt(static_cast<float>(config_.hidden)) : 1;
  backend_->embed(weights_->shared()[kEmbedding], scale, work_.tokens,
                  work_.residual.slice(0, rows));
  backend_->rotary_table({work_.positions, work_.frequencies, work_.frequencies + rotary.pairs,
                          scaling.start_tokens, scaling.attention_factor},
                         work_.rotary_table.slice(0, rows));
  if (config_.local_base > 0) {
    const double* fixed = work_.frequencies + 2 * rotary.pairs;
    backend_->rotary_table({work_.positions, fixed, fixed}, work_.local_table.slice(0, rows));
  }
}

void Evaluator::run_layer(const Layer& layer, const LayerKind& kind, int64_t first, int64_t end,
                          int64_t first_needed) {
  Backend& device = *backend_;
  const auto rows_from = [end](Matrix all, int64_t row) { return all.slice(row, end - row); };

  // Later rows attend to every row, so all keys and values are needed.
  const Matrix all_normed = work_.normed.slice(0, end - first);
  device.normalise(rows_from(work_.residual, first),
                   norm(layer[kAttentionNorm], layer[kAttentionNormBias]), all_normed);
  device.linear(all_normed, projection(layer, kKey), rows_from(work_.keys, first));
  device.linear(all_normed, projection(layer, kValue), rows_from(work_.values, first));
  norm_and_rotate(layer[kKeyNorm], kind, first, rows_from(work_.keys, first));

  const int64_t from = std::max(first, first_needed);
  if (from >= end) return;
  const Matrix residual = rows_from(work_.residual, from);
  const Matrix normed = all_normed.slice(from - first, residual.rows);
  const Matrix queries = work_.queries.slice(0, residual.rows);
  const Matrix attended = work_.attended.slice(0, residual.rows);
  device.linear(normed, projection(layer, kQuery), queries);
  norm_and_rotate(layer[kQueryNorm], kind, from, queries);
  device.attend(config_.attention_of(kind), queries, rows_from(work_.keys, 0),
                rows_from(work_.values, 0), attended);

  const Norm mlp_norm = norm(layer[kMlpNorm], layer[kMlpNormBias]);
  if (config_.parallel_residual) device.normalise(residual, mlp_norm, normed);
  add_branch(attended, projection(layer, kOutput), layer[kAfterAttentionNorm], residual);
  if (!config_.parallel_residual) device.normalise(residual, mlp_norm, normed);
  const Matrix gated = work_.gated.slice(0, residual.rows);
  device.gated_linear(
      normed, {projection(layer, kGate), projection(layer, kUp), config_.activation}, gated);
  add_branch(gated, projection(layer, kDown), layer[kAfterMlpNorm], residual);
}

void Evaluator::score(int64_t first, int64_t end, bool choose) {
  const std::span<const Weight> shared = weights_->shared();
  const Matrix normed = work_.normed.slice(0, end - first);
  backend_->normalise(work_.residual.slice(first, normed.rows),
                      norm(shared[kFinalNorm], shared[kFinalNormBias]), normed);
  backend_->cross_entropy(normed, {shared[kHead], config_.logit_cap}, work_.tokens + first + 1,
                          work_.nll + first, choose ? work_.choices + first : nullptr);
}

Norm Evaluator::norm(const Weight& gain, const Weight& bias) const {
  return {gain, bias, config_.norm_epsilon, config_.family.gain_offset, config_.family.layer_norm};
}

void Evaluator::norm_and_rotate(const Weight& gain, const LayerKind& kind, int64_t first,
                                Matrix x) {
  if (!gain.empty()) backend_->normalise(x, norm(gain), x);
  if (kind.rotary == LayerRotary::none) return;
  const Matrix table = kind.rotary == LayerRotary::local ? work_.local_table : work_.rotary_table;
  backend_->rotate(table.slice(first, x.rows), config_.attention.head_dim, x);
}

void Evaluator::add_branch(Matrix in, const Linear& linear, const Weight& gain, Matrix residual) {
  if (gain.empty()) return backend_->add_linear(in, linear, residual);
  const Matrix branch = work_.branch.slice(0, in.rows);
  backend_->linear(in, linear, branch);
  backend_->add_normalised(branch, norm(gain), residual);
}

}  // namespace ropesearch
