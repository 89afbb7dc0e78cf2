#include "eval/pass/plan.h"

#include <algorithm>

#include "kernels/error.h"

namespace ropesearch {
namespace {

// Branch rows start at a whole block.
int64_t rows_of(const PassLimits& limits) {
  if (limits.branch_rows == 0 && limits.kept_contexts == 0) return limits.length;
  return round_up(std::max<int64_t>(limits.length, 1), kBlockRows) + limits.branch_rows;
}

int64_t largest_quantised(const WeightGroups& weights) {
  int64_t largest = 0;
  const auto visit = [&](const std::vector<Weight>& group) {
    for (const Weight& weight : group) {
      if (weight.quantised()) largest = std::max(largest, weight.elements());
    }
  };
  visit(weights.shared);
  std::ranges::for_each(weights.layers, visit);
  return largest;
}

// With no kept context on the device.
MemoryPlan measure(const Model& model, const Backend& backend, const PassLimits& limits,
                   int64_t chunk_rows, int64_t resident_layers) {
  const ModelConfig& config = model.config;
  const Workspace work(config, limits, chunk_rows, backend.operand_dtype(), nullptr);
  const PassShape shape{work.rows,
                        chunk_rows,
                        work.widest_gated,
                        config.vocabulary,
                        config.attention,
                        config.indexer.heads,
                        limits.gradient_rows,
                        largest_quantised(model.weights)};
  return {.limits = limits,
          .shape = shape,
          .resident_layers = resident_layers,
          .weight_bytes = backend.weight_bytes(model.weights, resident_layers),
          .activation_bytes = work.bytes,
          .scratch_bytes = backend.scratch_bytes(shape),
          .kept_bytes = work.kept_bytes};
}

[[noreturn]] void refuse(const MemoryPlan& plan, const Backend& backend, int64_t limit) {
  const std::string kept =
      plan.resident_contexts == 0
          ? ""
          : fmt::format(", {} of kept contexts",
                        format_bytes(plan.resident_contexts * plan.kept_bytes));
  throw InputError(
      "too little memory: {} tokens need at least {} ({} of weights, {} of activations, {} of "
      "scratch{}), and {} has {} to give; use a shorter length or a larger device",
      plan.limits.length, format_bytes(plan.total_bytes()), format_bytes(plan.weight_bytes),
      format_bytes(plan.activation_bytes), format_bytes(plan.scratch_bytes), kept, backend.name(),
      format_bytes(limit));
}

// The width of a sublayer's result, where a norm has to see it before it joins the residual.
int64_t normed_result_width(const ModelConfig& config) {
  const NormPlaces norms = config.family.norms;
  return norms == NormPlaces::after || norms == NormPlaces::both ? config.hidden : 0;
}

}  // namespace

GradientMemory::GradientMemory(Arena& arena, const ModelConfig& config, int64_t rows,
                               int64_t gradient_rows, Dtype operand)
    : tapes(config.layers) {
  const auto floats = [&](int64_t cols) { return arena.matrix(Dtype::f32, gradient_rows, cols); };
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const AttentionShape& heads = config.heads_of(config.kinds[layer].mixer);
    const int64_t embedded = config.layer_embedding > 0 ? config.hidden : 0;
    tapes[layer] = {{floats(config.hidden), floats(config.parallel_residual ? 0 : config.hidden),
                     floats(embedded)},
                    {floats(normed_result_width(config)), floats(normed_result_width(config)),
                     floats(embedded)},
                    arena.matrix(operand, gradient_rows, heads.heads * heads.value_dim()),
                    floats(heads.heads)};
  }
  const int64_t width = 2 * config.rope.rotary.pairs;
  turns = {floats(width), floats(config.local_rotary_width()), floats(width),
           arena.array<float>(gradient_rows > 0 ? round_up(rows, kBlockRows) : 0)};
  d_residual = floats(config.hidden);
  d_result = arena.matrix(operand, gradient_rows, config.hidden);
  d_normed = floats(config.hidden);
}

Workspace::Workspace(const ModelConfig& config, const PassLimits& limits, int64_t chunk_rows,
                     Dtype operand, std::byte* memory)
    : rows(rows_of(limits)) {
  Arena arena(memory);
  const int64_t pairs = config.rope.rotary.pairs;
  const bool branches = limits.branch_rows > 0 || limits.kept_contexts > 0;
  const int64_t kept_rows = limits.kept_contexts > 0 ? rows - limits.branch_rows : 0;
  residual = arena.matrix(Dtype::f32, rows, config.hidden);
  rotary_table = arena.matrix(Dtype::f32, rows, 2 * pairs);
  local_table = arena.matrix(Dtype::f32, rows, config.local_rotary_width());
  tokens = arena.array<Token>(rows + (branches ? 1 + limits.branch_rows : 0));
  positions = arena.array<int64_t>(rows);
  nll = arena.array<float>(rows);
  choices = arena.array<float>(rows);
  branch_rows = arena.array<BranchRow>(round_up(limits.branch_rows, kBlockRows));
  branch_points = arena.array<int64_t>(limits.branch_points);
  normed = arena.matrix(operand, chunk_rows, config.hidden);
  normed_beside = arena.matrix(operand, chunk_rows, config.parallel_residual ? config.hidden : 0);
  branch = arena.matrix(Dtype::f32, chunk_rows, normed_result_width(config));
  frequencies = arena.array<double>(2 * pairs + local_table.cols / 2);
  answers = {arena, config, limits, operand};
  gradient = {arena, config, rows, limits.gradient_rows, operand};

  for (const LayerKind& kind : config.kinds) {
    sublayers.try_emplace(kind.mixer);
    sublayers.try_emplace(kind.feed_forward);
  }
  if (config.layer_embedding > 0) sublayers.try_emplace(&kLayerEmbedding);
  // Keys that are lent must outlast the layers of the other kind.
  const bool apart = config.layers_with_keys() < config.layers;
  int64_t layer_bytes = 0;
  int64_t step_bytes = 0;
  const auto make_sublayers = [&](std::byte* layer, std::byte* step) {
    int64_t start = 0;
    for (auto& entry : sublayers) {
      Allocator allocator{rows,
                          chunk_rows,
                          limits.branch_points,
                          kept_rows,
                          limits.gradient_rows,
                          operand,
                          Arena(layer == nullptr ? nullptr : layer + start),
                          Arena(step)};
      entry.second = make_sublayer(entry.first, config, allocator);
      layer_bytes = std::max(layer_bytes, start + allocator.layer.bytes());
      if (apart) start += allocator.layer.bytes();
      step_bytes = std::max(step_bytes, allocator.step.bytes());
      widest_gated = std::max(widest_gated, allocator.widest_gated);
    }
  };
  make_sublayers(nullptr, nullptr);  // Only to measure them.
  std::byte* layer = arena.take(layer_bytes);
  make_sublayers(layer, arena.take(step_bytes));
  bytes = arena.bytes();
  if (kept_rows == 0) return;
  for (const LayerKind& kind : std::span(config.kinds).first(config.layers_with_keys())) {
    for (const Region& region : sublayers.at(kind.mixer)->kept(kept_rows, limits.branch_points))
      kept_bytes += region.bytes;
  }
}

MemoryPlan plan_memory(const Model& model, const Backend& backend, const PassLimits& limits,
                       int64_t limit, int64_t host_limit) {
  // The backward pass takes all the branches' rows as one chunk.
  const int64_t smallest = std::max(round_up(limits.gradient_rows, kBlockRows), kBlockRows);
  const int64_t largest =
      round_up(std::min(backend.preferred_chunk_rows(), rows_of(limits)), kBlockRows);
  // Kept contexts are given up first, as far as the host has space for them. Streamed layers
  // arrive while others compute, so they are given up before the chunk's size is.
  for (int64_t chunk = largest;; chunk = round_up(chunk / 2, kBlockRows)) {
    chunk = std::max(chunk, smallest);
    MemoryPlan plan;
    for (int64_t resident = model.config.layers; resident >= 0; --resident) {
      plan = measure(model, backend, limits, chunk, resident);
      const int64_t each = std::max<int64_t>(plan.kept_bytes, 1);
      const int64_t least = std::max<int64_t>(limits.kept_contexts - host_limit / each, 0);
      plan.resident_contexts =
          std::clamp((limit - plan.total_bytes()) / each, least, limits.kept_contexts);
      if (plan.total_bytes() <= limit) return plan;
    }
    if (chunk == smallest) refuse(plan, backend, limit);
  }
}

std::string format_bytes(int64_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / (1 << 20);
  return mebibytes < 1024 ? fmt::format("{:.1f} MiB", mebibytes)
                          : fmt::format("{:.2f} GiB", mebibytes / 1024);
}

}  // namespace ropesearch
