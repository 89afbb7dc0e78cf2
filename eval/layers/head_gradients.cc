#include "eval/layers/head_gradients.h"

namespace ropesearch {
namespace {

bool is_scaled(const LayerStep& step) { return step.kind().rotary == LayerRotary::scaled; }

// A gain's logarithm has the gradient x . d_x, over its head's columns.
void add_by_head(const LayerStep& step, const std::vector<float>& columns,
                 std::vector<double>& sums) {
  const int64_t heads = step.config.attention.heads;
  const int64_t width = std::ssize(columns) / heads;
  for (int64_t col = 0; col < std::ssize(columns); ++col)
    sums[step.layer * heads + col / width] += columns[col];
}

}  // namespace

HeadGradients::HeadGradients(const AttentionShape& shape, const HeadPairs& pairs,
                             Allocator& allocator)
    : queries(allocator.gradient_floats(shape.query_width())),
      keys(allocator.gradient_floats(shape.kv_width())),
      values(allocator.gradient_floats(shape.kv_heads * shape.value_dim())),
      pairs_(pairs),
      moments_(allocator.gradient_floats(shape.query_width())) {}

void HeadGradients::begin(const BackwardStep& step, Matrix d_attended) const {
  step.gain_outputs(d_attended);
  add_by_head(step, step.device.column_products(step.like_in(step.tape->attended), d_attended),
              step.sums.output_gains);
  for (const Matrix& sum : {queries, keys, values, moments_})
    step.device.scale(0, step.like_in(sum));
}

void HeadGradients::add(const BackwardStep& step, const AttentionShape& shape, const KeyMask& mask,
                        int64_t row, int64_t count, Matrix all_queries, Matrix all_keys,
                        Matrix all_values, Matrix d_attended) const {
  const int64_t end = row + count;
  step.device.attend_backward(shape, mask,
                              {.queries = all_queries.slice(row, count),
                               .keys = all_keys.slice(0, step.first + end),
                               .values = all_values.slice(0, step.first + end),
                               .attended = step.tape->attended.slice(row, count),
                               .log_sums = step.tape->log_sums.slice(row, count),
                               .d_attended = d_attended.slice(row, count),
                               .d_queries = queries.slice(row, count),
                               .d_keys = keys.slice(0, end),
                               .d_values = values.slice(0, end),
                               .moments = is_scaled(step) ? moments_.slice(row, count) : Matrix{},
                               .times = step.turns.times});
}

void HeadGradients::end(const BackwardStep& step, Matrix all_queries) const {
  Backend& device = step.device;
  const std::vector<float> along = device.column_products(all_queries, step.like_in(queries));
  add_by_head(step, along, step.sums.query_gains);
  step.gain_queries(step.like_in(queries));
  if (!is_scaled(step)) return;

  // Turning a query a little further moves it along itself turned by a quarter.
  device.rotate(step.like_in(step.turns.quarter), pairs_, step.like_in(moments_));
  const std::vector<float> across = device.column_products(all_queries, step.like_in(moments_));
  const int64_t pairs = step.config.rope.rotary.pairs;
  const bool erased = step.config.family.qk_norm == QkNorm::after_rotation;
  for (int64_t first = pairs_.first; first < all_queries.cols; first += pairs_.head_dim) {
    for (int64_t i = 0; i < 2 * pairs; ++i) {
      step.sums.frequencies[pairs_.adjacent ? i / 2 : i % pairs] -= across[first + i];
      // It multiplies a score's rotary part twice: in the query and in the key.
      if (!erased) step.sums.attention_factor += 2.0 * along[first + i];
    }
  }
}

}  // namespace ropesearch
