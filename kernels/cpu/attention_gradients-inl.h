// Attention backwards. Weights are formed again from the queries' log-sum-exps, a block at a time.
// Queries and keys have tasks of their own, so that no sum is shared between two tasks.
#if defined(ROPESEARCH_CPU_ATTENTION_GRADIENTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPESEARCH_CPU_ATTENTION_GRADIENTS_INL_H
#undef ROPESEARCH_CPU_ATTENTION_GRADIENTS_INL_H
#else
#define ROPESEARCH_CPU_ATTENTION_GRADIENTS_INL_H
#endif

#include "kernels/cpu/attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {

constexpr int64_t kSquareFloats = kBlockRows * kBlockRows;

// One head's block of queries, against any block of keys.
template <class Precision>
class QueryBlock {
 public:
  QueryBlock(const AttentionShape& shape, const KeyMask& mask, const AttentionGradients& all,
             int64_t head, int64_t row)
      : shape_(shape),
        all_(all),
        chosen_(mask.chosen.slice(row, kBlockRows)),
        kv_head_(head / (shape.heads / shape.kv_heads)),
        log_sums_(&element(all.log_sums, row, head)) {
    const int64_t key_floats = shape.head_dim * kBlockRows;
    const int64_t value_floats = shape.value_dim() * kBlockRows;
    thread_local Scratch scratch;
    float* scaled = scratch.floats(3 * (key_floats + value_floats));
    packed_ = scaled + key_floats + value_floats;
    const float* queries = &element(all.queries, row, head * shape.head_dim);
    for (int64_t i = 0; i < key_floats; i += kLanes) {
      store(hn::Mul(load(queries + i), splat(shape.scale * kLog2E)), scaled + i);
    }
    queries_ = Precision::pack_columns(scaled, shape.head_dim, scaled);

    const float* attended = &element(all.attended, row, head * shape.value_dim());
    const float* d_attended = &element(all.d_attended, row, head * shape.value_dim());
    d_attended_ = Precision::pack_columns(d_attended, shape.value_dim(), scaled + key_floats);
    for (int64_t lane = 0; lane < kBlockRows; lane += kLanes) {
      Vector sum = splat(0);
      for (int64_t i = lane; i < value_floats; i += kBlockRows)
        sum = hn::MulAdd(load(attended + i), load(d_attended + i), sum);
      store(sum, mean_ + lane);
    }
  }

  // For the keys from `first` on, of which it returns the count. Both results are [key][query], and
  // `d_scores` is for the products before they are scaled.
  int64_t weigh(const KeyRange (&ranges)[kBlockRows], KeyRange by_all, int64_t first,
                float* weights, float* d_scores) const {
    const int64_t count = std::min(kBlockRows, all_.keys.rows - first);
    const auto product = [&](Matrix rows, int64_t dim, const float* with, float* out) {
      const float* next = &element(rows, std::max<int64_t>(first - kBlockRows, 0), kv_head_ * dim);
      multiply<Precision>(
          Precision::pack_columns(&element(rows, first, kv_head_ * dim), dim, packed_), count, with,
          ceil_div(dim, Precision::kPerWord), ScoreUse{{{}, next}}, out);
    };
    product(all_.keys, shape_.head_dim, queries_, weights);
    product(all_.values, shape_.value_dim(), d_attended_, d_scores);
    const bool capped = shape_.cap > 0;
    const float cap = shape_.cap * kLog2E;
    if (capped) soft_cap(cap, weights, count * kBlockRows);
    BlockMask hiding;
    if (hiding.cover(ranges, by_all, chosen_, first)) mask_scores(weights, count, hiding);
    for (int64_t lane = 0; lane < kBlockRows; lane += kLanes) {
      const Vector log_sum = load(log_sums_ + lane);
      const Vector mean = load(mean_ + lane);
      const Vector scale = splat(shape_.scale);
      for (int64_t i = lane; i < count * kBlockRows; i += kBlockRows) {
        const Vector score = load(weights + i);
        const Vector weight = power_of_two(hn::Sub(score, log_sum));
        Vector slope = hn::Mul(hn::Sub(load(d_scores + i), mean), scale);
        if (capped) slope = hn::Mul(slope, cap_slope(cap, hn::Max(score, splat(-cap))));
        store(weight, weights + i);
        store(hn::Mul(weight, slope), d_scores + i);
      }
    }
    return count;
  }

  // out[column][lane] += the sum over the first `count` rows of a block of columns, each times
  // factors[row][lane]. It overwrites the factors.
  void add_weighted(const float* columns, int64_t dim, int64_t count, float* factors,
                    float* out) const {
    const float* packed = Precision::pack_row(columns, count, packed_);
    for (int64_t i = kBlockRows; i < dim * kBlockRows; i += kBlockRows)
      Precision::pack_row(columns + i, count, packed_ + i);
    multiply<Precision>(packed, dim, Precision::pack_columns(factors, count, factors),
                        ceil_div(count, Precision::kPerWord), ValueUse{{{}, columns}}, out);
  }

 private:
  const AttentionShape& shape_;
  const AttentionGradients& all_;
  Matrix chosen_;
  int64_t kv_head_;
  const float* log_sums_;
  const float* queries_;
  const float* d_attended_;
  float* packed_;
  float mean_[kBlockRows];  // Of the weights' gradients, under the weights.
};

template <class Precision>
void query_gradients(const AttentionShape& shape, const KeyMask& mask,
                     const AttentionGradients& all, int64_t head, int64_t row) {
  const QueryBlock<Precision> block(shape, mask, all, head, row);
  const int64_t dim = shape.head_dim;
  const int64_t first_query = all.keys.rows - all.queries.rows + row;
  const int64_t key_col = head / (shape.heads / shape.kv_heads) * dim;
  HWY_ALIGN float spare[kSquareFloats];
  HWY_ALIGN float d_scores[kSquareFloats];
  for (const auto part : {&SeenKeys::own, &SeenKeys::context}) {
    KeyRange ranges[kBlockRows];
    find_ranges(shape, mask.slice(row, kBlockRows), first_query, 0, part, ranges);
    const KeyRange by_any = range_of_any(ranges);
    const KeyRange by_all = range_of_all(ranges);
    if (by_any.empty()) continue;
    for (int64_t first = round_up(by_any.end, kBlockRows) - kBlockRows;
         first + kBlockRows > by_any.begin; first -= kBlockRows) {
      const int64_t count = block.weigh(ranges, by_all, first, spare, d_scores);
      const float* keys = &element(all.keys, first, key_col);
      if (all.moments.data != nullptr) {
        for (int64_t lane = 0; lane < kBlockRows; lane += kLanes) {
          const Vector now = load(all.times + first_query + lane);
          for (int64_t key = 0; key < count; ++key) {
            const int64_t i = key * kBlockRows + lane;
            store(hn::Mul(load(d_scores + i), hn::Sub(now, splat(all.times[first + key]))),
                  spare + i);
          }
        }
        block.add_weighted(keys, dim, count, spare, &element(all.moments, row, head * dim));
      }
      block.add_weighted(keys, dim, count, d_scores, &element(all.d_queries, row, head * dim));
    }
  }
}

// Rows from `rows` on count as zeros.
inline void transpose_square(float* square, int64_t rows) {
  std::fill(square + rows * kBlockRows, square + kSquareFloats, 0.0F);
  for (int64_t i = 0; i < kBlockRows; ++i) {
    for (int64_t j = 0; j < i; ++j)
      std::swap(square[i * kBlockRows + j], square[j * kBlockRows + i]);
  }
}

template <class Precision>
void key_gradients(const AttentionShape& shape, const KeyMask& mask, const AttentionGradients& all,
                   int64_t kv_head, int64_t key_row) {
  const int64_t first = all.keys.rows - all.d_keys.rows + key_row;
  const int64_t group = shape.heads / shape.kv_heads;
  const int64_t dim = shape.head_dim;
  const int64_t value_dim = shape.value_dim();
  HWY_ALIGN float weights[kSquareFloats];
  HWY_ALIGN float d_scores[kSquareFloats];
  for (int64_t row = 0; row < all.queries.rows; row += kBlockRows) {
    KeyRange ranges[kBlockRows];
    find_ranges(shape, mask.slice(row, kBlockRows), all.keys.rows - all.queries.rows + row, 0,
                &SeenKeys::own, ranges);
    const KeyRange by_any = range_of_any(ranges);
    if (by_any.end <= first || by_any.begin >= first + kBlockRows) continue;
    const int64_t queries = std::min(kBlockRows, all.queries.rows - row);
    for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      const QueryBlock<Precision> block(shape, mask, all, head, row);
      const int64_t count = block.weigh(ranges, range_of_all(ranges), first, weights, d_scores);
      transpose_square(weights, count);
      transpose_square(d_scores, count);
      block.add_weighted(&element(all.d_attended, row, head * value_dim), value_dim, queries,
                         weights, &element(all.d_values, key_row, kv_head * value_dim));
      block.add_weighted(&element(all.queries, row, head * dim), dim, queries, d_scores,
                         &element(all.d_keys, key_row, kv_head * dim));
    }
  }
}

}  // namespace ropesearch::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
