#include "kernels/cuda/attention.h"

#include <algorithm>

namespace ropesearch::cuda {
namespace {

// The start of the first block that holds a key which `query` sees.
int64_t first_key(const AttentionShape& shape, int64_t query) {
  if (shape.window == 0) return 0;
  return std::max<int64_t>(0, query - shape.window + 1) / kBlockRows * kBlockRows;
}

// Grows a matrix to whole blocks. A masked value still meets a weight of zero, so it must not be
// NaN. The added keys lie after every real query, which the causal mask hides them from.
Matrix padded(Device& device, Matrix matrix) {
  const int64_t used = matrix.rows * matrix.cols * size_of(matrix.dtype);
  if (used < matrix.bytes()) device.zero(matrix.data + used, matrix.bytes() - used);
  return matrix.slice(0, round_up(matrix.rows, kBlockRows));
}

FusedLayout layout_of(const Matrix& matrix, int64_t head_dim) {
  return {{1, matrix.cols / head_dim, matrix.rows, head_dim},
          {matrix.rows * matrix.cols, head_dim, matrix.cols, 1}};
}

// One batch entry for each KV head: the `member`th query head of those that share it. A row of
// `view` is one (query, head).
Operand group_member(const View& view, const AttentionShape& shape, int64_t member) {
  return {view.at({member, 0, 0}), shape.heads * view.stride,
          shape.heads / shape.kv_heads * view.stride};
}

// `position` is the first query's place among the keys.
void attend_query_tile(Device& device, const AttentionShape& shape, const AttentionOperands& tile,
                       int64_t position, const AttentionScratch& scratch) {
  const auto& [queries, keys, values, out] = tile;
  const int64_t group = shape.heads / shape.kv_heads;
  const Grid outputs{queries.rows * shape.heads, shape.head_dim};
  const View query_heads{queries.data, queries.dtype, shape.head_dim};
  const View& sum = scratch.weighted_values;
  const int64_t begin = first_key(shape, position);
  const int64_t end = position + queries.rows;

  for (int64_t key = begin; key < end; key += scratch.tile_keys) {
    const int64_t count = std::min(scratch.tile_keys, end - key);
    for (int64_t member = 0; member < group; ++member) {
      device.gemm({.transpose_a = true,
                   .m = count,
                   .n = queries.rows,
                   .k = shape.head_dim,
                   .batch = shape.kv_heads,
                   .dtype = keys.dtype,
                   .alpha = shape.scale,
                   .a = {keys.slice(key, count).data, keys.cols, shape.head_dim},
                   .b = group_member(query_heads, shape, member),
                   .c = group_member(scratch.scores, shape, member)});
    }
    if (shape.cap > 0) device.launch(SoftCap{{outputs.rows, count}, shape.cap, scratch.scores});
    device.launch(SoftmaxTile{.grid = {outputs.rows, count},
                              .scores = scratch.scores,
                              .heads = shape.heads,
                              .diagonal = position - key,
                              .window = shape.window,
                              .running = {scratch.maxima, scratch.sums, key == begin},
                              .carries = scratch.carries,
                              .weights = scratch.weights});
    if (key != begin) device.launch(ScaleRows{outputs, sum, scratch.carries, false, sum});
    for (int64_t member = 0; member < group; ++member) {
      device.gemm({.m = shape.head_dim,
                   .n = queries.rows,
                   .k = count,
                   .batch = shape.kv_heads,
                   .dtype = values.dtype,
                   .beta = key == begin ? 0.0F : 1.0F,
                   .a = {values.slice(key, count).data, values.cols, shape.head_dim},
                   .b = group_member(scratch.weights, shape, member),
                   .c = group_member(sum, shape, member)});
    }
  }
  device.launch(ScaleRows{outputs, sum, scratch.sums, true, {out.data, out.dtype, shape.head_dim}});
}

}  // namespace

AttentionScratch::AttentionScratch(Scratch& scratch, const PassShape& shape,
                                   const Settings& settings)
    : tile_queries(std::min(settings.tiles.queries, shape.chunk_rows)),
      tile_keys(std::min(settings.tiles.keys, round_up(shape.length, kBlockRows))) {
  const int64_t rows = tile_queries * shape.attention.heads;
  scores = scratch.matrix(rows, tile_keys, Dtype::f32);
  weights = scratch.matrix(rows, tile_keys, settings.dtype);
  weighted_values = scratch.matrix(rows, shape.attention.head_dim, Dtype::f32);
  maxima = scratch.floats(rows);
  sums = scratch.floats(rows);
  carries = scratch.floats(rows);
}

// Each distinct problem costs a plan. Whole blocks make 64 lengths share one, and keep a lone
// query off cuDNN's decoding kernels. Leaving out the keys before a window makes chunks share one.
void attend_fused(Device& device, const AttentionShape& shape, const AttentionOperands& operands) {
  if (shape.cap > 0) throw std::runtime_error("it does not take this model's cap on scores");
  const int64_t begin = first_key(shape, operands.keys.rows - operands.queries.rows);
  const int64_t count = operands.keys.rows - begin;
  const Matrix queries = padded(device, operands.queries);
  const Matrix keys = padded(device, operands.keys.slice(begin, count));
  const Matrix values = padded(device, operands.values.slice(begin, count));
  device.fused_attention({.dtype = queries.dtype,
                          .queries = layout_of(queries, shape.head_dim),
                          .keys = layout_of(keys, shape.head_dim),
                          .scale = shape.scale,
                          .bottom_right = keys.rows > queries.rows,
                          .left_bound = shape.window < keys.rows ? shape.window : 0},
                         {queries.data, keys.data, values.data, operands.out.data});
}

void attend_tiled(Device& device, const AttentionShape& shape, const AttentionOperands& operands,
                  const AttentionScratch& scratch) {
  // cuBLAS is faster on round sizes.
  const Matrix queries = padded(device, operands.queries);
  const Matrix keys = padded(device, operands.keys);
  const Matrix values = padded(device, operands.values);
  for (int64_t row = 0; row < queries.rows; row += scratch.tile_queries) {
    const int64_t count = std::min(scratch.tile_queries, queries.rows - row);
    attend_query_tile(device, shape,
                      {queries.slice(row, count), keys, values, operands.out.slice(row, count)},
                      keys.rows - queries.rows + row, scratch);
  }
}

}  // namespace ropesearch::cuda
