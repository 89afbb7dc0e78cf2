#include "kernels/cuda/attention_gradients.h"

#include <algorithm>

#include "kernels/cuda/attention_tiles.h"
#include "kernels/ranges.h"

namespace ropesearch::cuda {
namespace {

// out[key] += scale * the sum of weights[(query, head)][key] * queries[(query, head)].
void add_to_keys(Device& device, const AttentionShape& shape, const View& weights, Matrix queries,
                 float scale, Matrix out) {
  const int64_t dim = queries.cols / shape.heads;
  for (int64_t member = 0; member < shape.heads / shape.kv_heads; ++member) {
    device.gemm({.transpose_b = true,
                 .m = dim,
                 .n = out.rows,
                 .k = queries.rows,
                 .batch = shape.kv_heads,
                 .dtype = queries.dtype,
                 .alpha = scale,
                 .beta = 1,
                 .a = group_member(view_of(queries, 0, dim), shape, member),
                 .b = group_member(weights, shape, member),
                 .c = {out.data, out.cols, dim}});
  }
}

// `tile` has one tile's queries, and all keys. It takes `count` of those, from mask.first_key on.
void add_key_tile(Device& device, const AttentionShape& shape, const AttentionGradients& tile,
                  const TileMask& mask, int64_t count, const AttentionGradientScratch& scratch) {
  const Matrix keys = tile.keys.slice(mask.first_key, count);
  const int64_t queries = tile.queries.rows;
  const int64_t own_row = mask.first_key - (tile.keys.rows - tile.d_keys.rows);
  const bool timed = tile.moments.data != nullptr;
  const Grid grid{queries * shape.heads, count};
  multiply_heads(device, shape, tile.queries, keys, shape.scale, scratch.scores);
  if (shape.cap > 0) device.launch(SoftCap{grid, shape.cap, scratch.scores});
  multiply_heads(device, shape, tile.d_attended, tile.values.slice(mask.first_key, count), 1,
                 scratch.d_weights);
  device.launch(ScoreGradients{.grid = grid,
                               .scores = scratch.scores,
                               .cap = shape.cap,
                               .d_weights = scratch.d_weights,
                               .heads = shape.heads,
                               .mask = mask,
                               .log_sums = reinterpret_cast<const float*>(tile.log_sums.data),
                               .means = scratch.means,
                               .times = tile.times,
                               .d_scores = scratch.d_scores,
                               .weights = own_row >= 0 ? scratch.weights : View{},
                               .moments = timed ? scratch.moments : View{}});
  const auto add_to_queries = [&](const View& weights, Matrix out) {
    weigh_values(device, shape, queries, weights, keys, shape.scale, true,
                 view_of(out, 0, shape.head_dim));
  };
  add_to_queries(scratch.d_scores, tile.d_queries);
  if (timed) add_to_queries(scratch.moments, tile.moments);
  if (own_row < 0) return;
  add_to_keys(device, shape, scratch.d_scores, tile.queries, shape.scale,
              tile.d_keys.slice(own_row, count));
  add_to_keys(device, shape, scratch.weights, tile.d_attended, 1,
              tile.d_values.slice(own_row, count));
}

}  // namespace

// A tile here takes over twice the bytes of a forward one for each score, so it has half the
// queries.
AttentionGradientScratch::AttentionGradientScratch(Arena& scratch, const PassShape& shape,
                                                   const Settings& settings)
    : tile_queries(round_up(std::min(settings.tiles.queries / 2, shape.gradient_rows), kBlockRows)),
      tile_keys(std::min(settings.tiles.keys, round_up(shape.length, kBlockRows))) {
  const int64_t rows = tile_queries * shape.attention.heads;
  for (View* view : {&scores, &d_weights})
    *view = view_of(scratch.matrix(Dtype::f32, rows, tile_keys));
  for (View* view : {&weights, &d_scores, &moments})
    *view = view_of(scratch.matrix(settings.dtype, rows, tile_keys));
  means = scratch.array<float>(rows);
}

void attend_backward(Device& device, const AttentionShape& shape, const KeyMask& mask,
                     const AttentionGradients& all, const AttentionGradientScratch& memory) {
  using Scratch = AttentionGradientScratch;
  for (int64_t row = 0; row < all.queries.rows; row += memory.tile_queries) {
    const int64_t count = std::min(memory.tile_queries, all.queries.rows - row);
    const Scratch scratch = widened(memory, count,
                                    {&Scratch::scores, &Scratch::d_weights, &Scratch::weights,
                                     &Scratch::d_scores, &Scratch::moments});
    const int64_t first_row = all.keys.rows - all.queries.rows + row;
    const KeyMask part = mask.slice(row, count);
    AttentionGradients tile = all;
    for (Matrix* matrix : {&tile.queries, &tile.attended, &tile.log_sums, &tile.d_attended,
                           &tile.d_queries, &tile.moments}) {
      *matrix = matrix->slice(row, count);
    }
    device.launch(RowProducts{{count * shape.heads, shape.value_dim()},
                              view_of(tile.attended, 0, shape.value_dim()),
                              view_of(tile.d_attended, 0, shape.value_dim()),
                              scratch.means});
    for (const auto which : {&SeenKeys::context, &SeenKeys::own}) {
      const KeyRange seen = range_of_any(ranges_of(which, shape, part, 0, first_row, count));
      const int64_t end = std::min(round_up(seen.end, kBlockRows), all.keys.rows);
      for (int64_t key = seen.begin / kBlockRows * kBlockRows; key < end;
           key += scratch.tile_keys) {
        add_key_tile(device, shape, tile,
                     {first_row, key, shape.window, part.chunk, 0, view_of(part.chosen),
                      part.branches.device},
                     std::min(scratch.tile_keys, end - key), scratch);
      }
    }
  }
}

}  // namespace ropesearch::cuda
