#include "eval/model/plan.h"

#include <algorithm>
#include <utility>

#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr int64_t kAlignment = 256;

MemoryPlan measure(const Model& model, const Backend& backend, int64_t length, int64_t chunk_rows,
                   int64_t resident_layers) {
  const ModelConfig& config = model.config;
  const PassShape shape{length, chunk_rows, config.intermediate, config.vocabulary,
                        config.attention};
  return {shape, resident_layers, backend.weight_bytes(model.weights, resident_layers),
          Workspace(config, shape, backend.operand_dtype(), nullptr).bytes,
          backend.scratch_bytes(shape)};
}

}  // namespace

Workspace::Workspace(const ModelConfig& config, const PassShape& shape, Dtype operand,
                     std::byte* memory) {
  const auto take = [&](int64_t size) {
    const int64_t offset = std::exchange(bytes, bytes + round_up(size, kAlignment));
    return memory == nullptr ? nullptr : memory + offset;
  };
  const auto matrix = [&](Dtype dtype, int64_t rows, int64_t cols) {
    return Matrix{take(Matrix{nullptr, dtype, rows, cols}.bytes()), dtype, rows, cols};
  };
  const int64_t pairs = config.rope.rotary.pairs;
  residual = matrix(Dtype::f32, shape.length, config.hidden);
  rotary_table = matrix(Dtype::f32, shape.length, 2 * pairs);
  local_table = matrix(Dtype::f32, shape.length, config.local_base > 0 ? 2 * pairs : 0);
  keys = matrix(operand, shape.length, config.kv_width());
  values = matrix(operand, shape.length, config.kv_width());
  tokens = reinterpret_cast<Token*>(take(shape.length * int64_t{sizeof(Token)}));
  positions = reinterpret_cast<int64_t*>(take(shape.length * int64_t{sizeof(int64_t)}));
  nll = reinterpret_cast<float*>(take(shape.length * int64_t{sizeof(float)}));
  choices = reinterpret_cast<float*>(take(shape.length * int64_t{sizeof(float)}));
  normed = matrix(operand, shape.chunk_rows, config.hidden);
  queries = matrix(operand, shape.chunk_rows, config.query_width());
  attended = matrix(operand, shape.chunk_rows, config.query_width());
  gated = matrix(operand, shape.chunk_rows, config.intermediate);
  branch = matrix(Dtype::f32, shape.chunk_rows,
                  config.family.norms == NormPlaces::before ? 0 : config.hidden);
  frequencies = reinterpret_cast<double*>(take(3 * pairs * int64_t{sizeof(double)}));
}

MemoryPlan plan_memory(const Model& model, const Backend& backend, int64_t length, int64_t limit) {
  const int64_t largest = round_up(std::min(backend.preferred_chunk_rows(), length), kBlockRows);
  // Streamed layers arrive while others compute, so they are given up before the chunk's size is.
  for (int64_t chunk = largest;; chunk = round_up(chunk / 2, kBlockRows)) {
    MemoryPlan plan;
    for (int64_t resident = model.config.layers; resident >= 0; --resident) {
      plan = measure(model, backend, length, chunk, resident);
      if (plan.total_bytes() <= limit) return plan;
    }
    if (chunk == kBlockRows) {
      throw InputError(
          "too little memory: {} tokens need at least {} ({} of weights, {} of activations, {} of "
          "scratch), and {} has {} to give; use a shorter length or a larger device",
          length, format_bytes(plan.total_bytes()), format_bytes(plan.weight_bytes),
          format_bytes(plan.activation_bytes), format_bytes(plan.scratch_bytes), backend.name(),
          format_bytes(limit));
    }
  }
}

std::string format_bytes(int64_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / (1 << 20);
  return mebibytes < 1024 ? fmt::format("{:.1f} MiB", mebibytes)
                          : fmt::format("{:.2f} GiB", mebibytes / 1024);
}

}  // namespace ropesearch
