#include "eval/model/forward.h"

#include <algorithm>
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
      run_layer(layer, first, std::min(first + chunk, rows), last ? first_needed : 0);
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
  std::vector<double> frequencies(2 * rotary.pairs);
  for (int64_t pair = 0; pair < rotary.pairs; ++pair) {
    frequencies[pair] = rotary.frequency(pair) / scaling.factors[pair];
    frequencies[rotary.pairs + pair] = rotary.frequency(pair);
  }
  std::vector<int64_t> positions(tokens.size() - 1);
  std::iota(positions.begin(), positions.end(), 0);
  upload<Token>(*backend_, tokens, work_.tokens);
  upload<int64_t>(*backend_, positions, work_.positions);
  upload<double>(*backend_, frequencies, work_.frequencies);

  const int64_t rows = std::ssize(positions);
  backend_->embed(weights_->shared()[kEmbedding], work_.tokens, work_.residual.slice(0, rows));
  backend_->rotary_table({work_.positions, work_.frequencies, work_.frequencies + rotary.pairs,
                          scaling.start_tokens, scaling.attention_factor},
                         work_.rotary_table.slice(0, rows));
}

void Evaluator::run_layer(const Layer& layer, int64_t first, int64_t end, int64_t first_needed) {
  Backend& device = *backend_;
  const int64_t head_dim = config_.attention.head_dim;
  const auto rows_from = [end](Matrix all, int64_t row) { return all.slice(row, end - row); };

  // Later rows attend to every row, so all keys and values are needed.
  const Matrix all_normed = work_.normed.slice(0, end - first);
  device.rms_norm(rows_from(work_.residual, first), layer[kAttentionNorm], config_.norm_epsilon,
                  all_normed);
  device.linear(all_normed, projection(layer, kKey), rows_from(work_.keys, first));
  device.linear(all_normed, projection(layer, kValue), rows_from(work_.values, first));
  device.rotate(rows_from(work_.rotary_table, first), head_dim, rows_from(work_.keys, first));

  const int64_t from = std::max(first, first_needed);
  if (from >= end) return;
  const Matrix residual = rows_from(work_.residual, from);
  const Matrix normed = all_normed.slice(from - first, residual.rows);
  const Matrix queries = work_.queries.slice(0, residual.rows);
  const Matrix attended = work_.attended.slice(0, residual.rows);
  device.linear(normed, projection(layer, kQuery), queries);
  device.rotate(rows_from(work_.rotary_table, from), head_dim, queries);
  device.attend(config_.attention, queries, rows_from(work_.keys, 0), rows_from(work_.values, 0),
                attended);
  device.add_linear(attended, projection(layer, kOutput), residual);

  const Matrix gated = work_.gated.slice(0, residual.rows);
  device.rms_norm(residual, layer[kMlpNorm], config_.norm_epsilon, normed);
  device.gated_linear(normed, projection(layer, kGate), projection(layer, kUp), gated);
  device.add_linear(gated, projection(layer, kDown), residual);
}

void Evaluator::score(int64_t first, int64_t end, bool choose) {
  const std::span<const Weight> shared = weights_->shared();
  const Matrix normed = work_.normed.slice(0, end - first);
  backend_->rms_norm(work_.residual.slice(first, normed.rows), shared[kFinalNorm],
                     config_.norm_epsilon, normed);
  backend_->cross_entropy(normed, shared[kHead], work_.tokens + first + 1, work_.nll + first,
                          choose ? work_.choices + first : nullptr);
}

}  // namespace ropesearch
