#include "eval/pass/plan.h"

#include <algorithm>

#include "kernels/error.h"

namespace ropesearch {
namespace {

MemoryPlan measure(const Model& model, const Backend& backend, int64_t length, int64_t chunk_rows,
                   int64_t resident_layers) {
  const ModelConfig& config = model.config;
  PassShape shape{length, chunk_rows, 0, config.vocabulary, config.attention, config.indexer.heads};
  const Workspace work(config, shape, backend.operand_dtype(), nullptr);
  shape.intermediate = work.widest_gated;
  return {shape, resident_layers, backend.weight_bytes(model.weights, resident_layers), work.bytes,
          backend.scratch_bytes(shape)};
}

}  // namespace

Workspace::Workspace(const ModelConfig& config, const PassShape& shape, Dtype operand,
                     std::byte* memory) {
  Arena arena(memory);
  const int64_t pairs = config.rope.rotary.pairs;
  const NormPlaces norms = config.family.norms;
  residual = arena.matrix(Dtype::f32, shape.length, config.hidden);
  rotary_table = arena.matrix(Dtype::f32, shape.length, 2 * pairs);
  local_table = arena.matrix(Dtype::f32, shape.length, config.local_base > 0 ? 2 * pairs : 0);
  tokens = arena.array<Token>(shape.length);
  positions = arena.array<int64_t>(shape.length);
  nll = arena.array<float>(shape.length);
  choices = arena.array<float>(shape.length);
  normed = arena.matrix(operand, shape.chunk_rows, config.hidden);
  normed_beside =
      arena.matrix(operand, shape.chunk_rows, config.parallel_residual ? config.hidden : 0);
  branch =
      arena.matrix(Dtype::f32, shape.chunk_rows,
                   norms == NormPlaces::after || norms == NormPlaces::both ? config.hidden : 0);
  frequencies = arena.array<double>(3 * pairs);

  for (const LayerKind& kind : config.kinds) {
    sublayers.try_emplace(kind.mixer);
    sublayers.try_emplace(kind.feed_forward);
  }
  int64_t layer_bytes = 0;
  int64_t step_bytes = 0;
  const auto make_sublayers = [&](std::byte* layer, std::byte* step) {
    for (auto& entry : sublayers) {
      Room room{shape.length, shape.chunk_rows, operand, Arena(layer), Arena(step)};
      entry.second = make_sublayer(entry.first, config, room);
      layer_bytes = std::max(layer_bytes, room.layer.bytes());
      step_bytes = std::max(step_bytes, room.step.bytes());
      widest_gated = std::max(widest_gated, room.widest_gated);
    }
  };
  make_sublayers(nullptr, nullptr);  // Only to measure them.
  std::byte* layer = arena.take(layer_bytes);
  make_sublayers(layer, arena.take(step_bytes));
  bytes = arena.bytes();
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
