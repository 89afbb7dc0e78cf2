#include "kernels/cuda/attention.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/cuda/attention_tiles.h"
#include "kernels/ranges.h"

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

// Adds the keys from mask.first_key on, `count` of them, to the running softmax of `queries`.
void add_key_tile(Device& device, const AttentionShape& shape, Matrix queries,
                  const AttentionOperands& all, const TileMask& mask, int64_t count, bool first,
                  const AttentionScratch& scratch) {
  const Matrix keys = all.keys.slice(mask.first_key, count);
  const Matrix values = all.values.slice(mask.first_key, count);
  const Grid outputs{queries.rows * shape.heads, shape.value_dim()};
  const View& sum = scratch.weighted_values;
  multiply_heads(device, shape, queries, keys, shape.scale, scratch.scores);
  if (shape.cap > 0) device.launch(SoftCap{{outputs.rows, count}, shape.cap, scratch.scores});
  device.launch(SoftmaxTile{.grid = {outputs.rows, count},
                            .scores = scratch.scores,
                            .heads = shape.heads,
                            .mask = mask,
                            .running = {scratch.maxima, scratch.sums, first},
                            .carries = scratch.carries,
                            .weights = scratch.weights});
  if (!first) device.launch(ScaleRows{outputs, sum, scratch.carries, false, sum});
  weigh_values(device, shape, queries.rows, scratch.weights, values, 1, !first, sum);
}

// Of the context's keys that every query of a block sees, those between multiples of `step`.
KeyRange shared_keys(const AttentionShape& shape, const KeyMask& mask, int64_t step) {
  const KeyRange all = range_of_all(ranges_of(&SeenKeys::context, shape, mask, 0, 0, kBlockRows));
  const KeyRange shared{round_up(all.begin, step), all.end / step * step};
  return shared.empty() ? KeyRange{0, 0} : shared;
}

FusedProblem problem_of(const AttentionShape& shape, Matrix queries, Matrix keys, Matrix values,
                        Matrix out) {
  if (shape.cap > 0) throw std::runtime_error("it does not take this model's cap on scores");
  return {.dtype = queries.dtype,
          .queries = layout_of(queries, shape.head_dim),
          .keys = layout_of(keys, shape.head_dim),
          .values = layout_of(values, shape.value_dim()),
          .out = layout_of(out, shape.value_dim()),
          .scale = shape.scale};
}

// Starts the running softmax from cuDNN's attention to keys that need no mask.
void start_fused(Device& device, const AttentionShape& shape, const AttentionOperands& tile,
                 KeyRange shared, const AttentionScratch& scratch) {
  const Matrix keys = tile.keys.slice(shared.begin, shared.end - shared.begin);
  const Matrix values = tile.values.slice(shared.begin, keys.rows);
  FusedProblem problem = problem_of(shape, tile.queries, keys, values, tile.out);
  problem.causal = false;
  float* log_sums = scratch.carries;  // They are not in use yet.
  device.fused_attention(problem,
                         {tile.queries.data, keys.data, values.data, tile.out.data, log_sums});
  device.launch(ResumeSoftmax{.grid = {tile.out.rows * shape.heads, shape.value_dim()},
                              .heads = shape.heads,
                              .attended = view_of(tile.out, 0, shape.value_dim()),
                              .log_sums = log_sums,
                              .weighted_values = scratch.weighted_values,
                              .maxima = scratch.maxima,
                              .sums = scratch.sums});
}

// `first_row` is the first query's row of the keys. The `shared` keys, if any, go to cuDNN.
void attend_query_tile(Device& device, const AttentionShape& shape, const AttentionOperands& tile,
                       int64_t first_row, KeyRange shared, const AttentionScratch& scratch) {
  const KeyMask& mask = tile.mask;
  bool first = shared.empty();
  if (!first) start_fused(device, shape, tile, shared, scratch);
  for (int reach = 0; reach < mask.reaches(); ++reach) {
    const auto seen = [&](KeyRange SeenKeys::*part) {
      return range_of_any(ranges_of(part, shape, mask, reach, first_row, tile.out.rows));
    };
    const KeyRange context = seen(&SeenKeys::context);
    for (const KeyRange& range :
         {KeyRange{context.begin, shared.begin},
          KeyRange{std::max(context.begin, shared.end), context.end}, seen(&SeenKeys::own)}) {
      if (range.empty()) continue;
      const int64_t end = round_up(range.end, kBlockRows);
      for (int64_t key = range.begin / kBlockRows * kBlockRows; key < end;
           key += scratch.tile_keys) {
        add_key_tile(device, shape, mask.queries_for(reach, tile.queries), tile,
                     {first_row, key, shape.window, mask.chunk, reach, view_of(mask.chosen),
                      mask.branches.device},
                     std::min(scratch.tile_keys, end - key), std::exchange(first, false), scratch);
      }
    }
  }
  if (!mask.sinks.empty()) {
    device.launch(AddSinks{{tile.out.rows * shape.heads, 1},
                           shape.heads,
                           view_of(mask.sinks),
                           scratch.maxima,
                           scratch.sums});
  }
  device.launch(ScaleRows{{tile.out.rows * shape.heads, shape.value_dim()},
                          scratch.weighted_values,
                          scratch.sums,
                          true,
                          view_of(tile.out, 0, shape.value_dim())});
  if (tile.log_sums.cols == 0) return;
  device.launch(LogSums{{1, tile.out.rows * shape.heads},
                        scratch.maxima,
                        scratch.sums,
                        reinterpret_cast<float*>(tile.log_sums.data)});
}

}  // namespace

AttentionScratch::AttentionScratch(Arena& scratch, const PassShape& shape, const Settings& settings)
    : tile_queries(std::min(settings.tiles.queries, shape.chunk_rows)),
      tile_keys(std::min(settings.tiles.keys, round_up(shape.length, kBlockRows))),
      fused_keys(round_up(settings.tiles.keys / 2, kBlockRows)) {
  const int64_t rows = tile_queries * shape.attention.heads;
  scores = view_of(scratch.matrix(Dtype::f32, rows, tile_keys));
  weights = view_of(scratch.matrix(settings.dtype, rows, tile_keys));
  weighted_values = view_of(scratch.matrix(Dtype::f32, rows, shape.attention.value_dim()));
  maxima = scratch.array<float>(rows);
  sums = scratch.array<float>(rows);
  carries = scratch.array<float>(rows);
}

IndexScratch::IndexScratch(Arena& scratch, const PassShape& shape, const Settings& settings)
    : products(view_of(
          scratch.matrix(Dtype::f32, kBlockRows * shape.index_heads,
                         std::min(settings.tiles.keys, round_up(shape.length, kBlockRows))))),
      thresholds(scratch.array<uint64_t>(shape.chunk_rows)) {}

void choose_keys(Device& device, const KeyIndex& index, Matrix chosen,
                 const IndexScratch& scratch) {
  const Matrix& keys = index.keys;
  const int64_t heads = index.weights.cols;
  const int64_t first_query = keys.rows - chosen.rows;
  for (int64_t row = 0; row < chosen.rows; row += kBlockRows) {
    const int64_t rows = std::min(kBlockRows, chosen.rows - row);
    const int64_t seen = first_query + row + rows;
    for (int64_t key = 0; key < seen; key += scratch.products.stride) {
      const int64_t count = std::min(scratch.products.stride, seen - key);
      device.gemm({.transpose_a = true,
                   .m = count,
                   .n = rows * heads,
                   .k = keys.cols,
                   .dtype = keys.dtype,
                   .a = {keys.slice(key, count).data, keys.cols},
                   .b = {index.queries.slice(row, rows).data, keys.cols},
                   .c = {scratch.products.data, scratch.products.stride}});
      device.launch(SumHeads{{rows, count},
                             heads,
                             scratch.products,
                             view_of(index.weights.slice(row, rows)),
                             view_of(chosen.slice(row, rows), key, chosen.cols)});
    }
  }
  const Grid grid{chosen.rows, chosen.cols};
  // The low half of a rank is the key's number, whose high bits are zero.
  const auto key_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(keys.rows)));
  for (int bit = RaiseThreshold::kHighestBit; bit >= 0; --bit) {
    if (bit < 32 && bit >= key_bits) continue;
    device.launch(RaiseThreshold{grid, view_of(chosen), first_query, index.branches.device,
                                 index.kept, bit, scratch.thresholds});
  }
  device.launch(
      MarkChosen{grid, view_of(chosen), first_query, index.branches.device, scratch.thresholds});
}

// Each distinct problem costs a plan. Whole blocks make 64 lengths share one, and keep a lone
// query off cuDNN's decoding kernels. Leaving out the keys before a window makes chunks share one.
void attend_fused(Device& device, const AttentionShape& shape, const AttentionOperands& operands) {
  const int64_t begin = first_key(shape, operands.keys.rows - operands.queries.rows);
  const int64_t count = operands.keys.rows - begin;
  const Matrix queries = padded(device, operands.queries);
  const Matrix keys = padded(device, operands.keys.slice(begin, count));
  const Matrix values = padded(device, operands.values.slice(begin, count));
  FusedProblem problem =
      problem_of(shape, queries, keys, values, operands.out.slice(0, queries.rows));
  problem.bottom_right = keys.rows > queries.rows;
  problem.left_bound = shape.window < keys.rows ? shape.window : 0;
  device.fused_attention(problem, {queries.data, keys.data, values.data, operands.out.data});
}

void attend_tiled(Device& device, const AttentionShape& shape, const AttentionOperands& operands,
                  const AttentionScratch& scratch, bool fuse_shared) {
  // cuBLAS is faster on round sizes.
  const Matrix queries = padded(device, operands.queries);
  const Matrix keys = padded(device, operands.keys);
  const Matrix values = padded(device, operands.values);
  // Each count of shared keys costs a plan, so a context of any length has at most 64.
  const int64_t step =
      std::max(scratch.fused_keys, static_cast<int64_t>(std::bit_floor<uint64_t>(keys.rows)) / 32);
  const auto shared_from = [&](int64_t row) {
    return fuse_shared ? shared_keys(shape, operands.mask.slice(row, kBlockRows), step)
                       : KeyRange{0, 0};
  };
  for (int64_t row = 0, count = 0; row < queries.rows; row += count) {
    // A tile ends early where the keys that its blocks share change.
    const KeyRange shared = shared_from(row);
    const int64_t most = std::min(scratch.tile_queries, queries.rows - row);
    for (count = kBlockRows; count < most; count += kBlockRows) {
      const KeyRange next = shared_from(row + count);
      if (next.begin != shared.begin || next.end != shared.end) break;
    }
    attend_query_tile(
        device, shape,
        {queries.slice(row, count), keys, values, operands.out.slice(row, count),
         operands.mask.slice(row, count), operands.log_sums.slice(row, count)},
        keys.rows - queries.rows + row, shared,
        widened(scratch, count, {&AttentionScratch::scores, &AttentionScratch::weights}));
  }
}

}  // namespace ropesearch::cuda
