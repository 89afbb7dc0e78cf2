// What attention's tiles on cuBLAS do alike, forwards and backwards.
#pragma once

#include "kernels/cuda/device.h"

namespace ropesearch::cuda {

// A tile of few queries takes more keys in the same memory, and so needs few launches.
template <class Scratch>
Scratch widened(Scratch scratch, int64_t queries, std::initializer_list<View Scratch::*> by_key) {
  scratch.tile_keys *= scratch.tile_queries / round_up(queries, kBlockRows);
  for (const auto view : by_key) (scratch.*view).stride = scratch.tile_keys;
  return scratch;
}

// One batch entry for each KV head: the `member`th query head of those that share it. A row of
// `view` is one (query, head).
inline Operand group_member(const View& view, const AttentionShape& shape, int64_t member) {
  return {view.at({member, 0, 0}), shape.heads * view.stride,
          shape.heads / shape.kv_heads * view.stride};
}

// out[(query, head)][key] = scale * queries[(query, head)] . keys[key], or the same of values.
inline void multiply_heads(Device& device, const AttentionShape& shape, Matrix queries, Matrix keys,
                           float scale, const View& out) {
  const int64_t dim = keys.cols / shape.kv_heads;
  for (int64_t member = 0; member < shape.heads / shape.kv_heads; ++member) {
    device.gemm({.transpose_a = true,
                 .m = keys.rows,
                 .n = queries.rows,
                 .k = dim,
                 .batch = shape.kv_heads,
                 .dtype = keys.dtype,
                 .alpha = scale,
                 .a = {keys.data, keys.cols, dim},
                 .b = group_member(view_of(queries, 0, dim), shape, member),
                 .c = group_member(out, shape, member)});
  }
}

// out[(query, head)] = scale * the sum of weights[(query, head)][key] * values[key], added to what
// it held if `add`.
inline void weigh_values(Device& device, const AttentionShape& shape, int64_t queries,
                         const View& weights, Matrix values, float scale, bool add,
                         const View& out) {
  const int64_t dim = values.cols / shape.kv_heads;
  for (int64_t member = 0; member < shape.heads / shape.kv_heads; ++member) {
    device.gemm({.m = dim,
                 .n = queries,
                 .k = values.rows,
                 .batch = shape.kv_heads,
                 .dtype = values.dtype,
                 .alpha = scale,
                 .beta = add ? 1.0F : 0.0F,
                 .a = {values.data, values.cols, dim},
                 .b = group_member(weights, shape, member),
                 .c = group_member(out, shape, member)});
  }
}

// The same part of what each of `count` queries sees. `first_row` is the first one's row of the
// keys.
inline std::vector<KeyRange> ranges_of(KeyRange SeenKeys::*part, const AttentionShape& shape,
                                       const KeyMask& mask, int reach, int64_t first_row,
                                       int64_t count) {
  std::vector<KeyRange> ranges(count);
  for (int64_t i = 0; i < count; ++i) {
    ranges[i] =
        seen_keys(first_row + i, mask.branches.at(i, first_row), shape.window, mask.chunk, reach).*
        part;
  }
  return ranges;
}

}  // namespace ropesearch::cuda
