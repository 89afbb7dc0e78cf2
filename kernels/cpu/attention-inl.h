// Tiled causal attention with an online softmax, a block of keys at a time.
#if defined(ROPESEARCH_CPU_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPESEARCH_CPU_ATTENTION_INL_H
#undef ROPESEARCH_CPU_ATTENTION_INL_H
#else
#define ROPESEARCH_CPU_ATTENTION_INL_H
#endif

#include <limits>

#include "kernels/cpu/activation-inl.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {

// One query head's running state for a block of queries. Scores are in units of log 2, and a key's
// weight is 2^(score + shift). Any shift gives the same softmax if no weight overflows, so it
// follows the largest score only when it must, and most blocks need no maximum and no rescaling.
struct HeadState {
  float* queries;  // [head_dim][kBlockRows], scaled and packed.
  float* output;   // [head_dim][kBlockRows], not yet divided by `sum`.
  float* shift;    // [kBlockRows]: minus the score of some key that the query has seen.
  float* sum;      // [kBlockRows]

  static int64_t floats(int64_t head_dim) { return (2 * head_dim + 2) * kBlockRows; }

  HeadState(float* memory, int64_t head_dim)
      : queries(memory),
        output(queries + head_dim * kBlockRows),
        shift(output + head_dim * kBlockRows),
        sum(shift + kBlockRows) {}
};

// A block of keys whose weights add up to more than this is weighed again with a new shift.
constexpr float kLargestSum = 0x1p24F;

// While a tile runs, the next tile's rows of `out` are fetched, and the same rows of `later`.
struct AttentionUse : TileUse {
  static constexpr int64_t kUnroll = 2;

  const float* later;  // The next block of keys or of values.

  HWY_INLINE void prefetch(const Operands& at, int64_t k) const {
    fetch<kL1>(at.out, 4 * (kTileFloats + k * kTileRows));
    fetch<kL2>(later, 4 * (at.row * kBlockRows + k * kTileRows));
  }
};

// Keys times queries.
struct ScoreUse : AttentionUse {
  static constexpr int64_t kRowStride = 1;
  static constexpr int64_t kDepthStride = kBlockRows;
};

// The same, turned into weights while they are in registers.
struct WeighUse : ScoreUse {
  const float* shift;
  float* block_sum;

  HWY_INLINE Vector start(const float* /*out*/, int64_t lane) const { return load(shift + lane); }
  template <size_t kRows>
  HWY_INLINE void finish(Vector (&scores)[kRows], int64_t lane) const {
    Vector sum = load(block_sum + lane);
#pragma GCC unroll 6
    for (Vector& score : scores) {
      score = power_of_two(score);
      sum = hn::Add(sum, score);
    }
    store(sum, block_sum + lane);
  }
};

// Values times weights.
struct ValueUse : AttentionUse {
  static constexpr int64_t kRowStride = kBlockRows;
  static constexpr int64_t kDepthStride = 1;

  HWY_INLINE Vector start(const float* out, int64_t /*lane*/) const { return load(out); }
  HWY_INLINE void prefetch(const Operands& at, int64_t k) const {
    AttentionUse::prefetch(at, k);
    fetch<kL1>(at.a, 4 * (kTileFloats + k * kTileRows));
  }
};

// `scores` is [key][query], and the first query is `distance` positions after the first key.
HWY_INLINE void mask_scores(float* scores, int64_t keys, int64_t distance, int64_t window) {
  const Vector hidden = splat(-std::numeric_limits<float>::infinity());
  for (int64_t key = 0; key < keys; ++key) {
    const int64_t first = key - distance;
    const Vector begin = splat(static_cast<float>(first));
    const Vector end = splat(static_cast<float>(window > 0 ? first + window : kBlockRows));
    for (int64_t lane = 0; lane < kBlockRows; lane += kLanes) {
      const Vector query = hn::Iota(kFloats, static_cast<float>(lane));
      float* score = scores + key * kBlockRows + lane;
      store(hn::IfThenElse(hn::And(hn::Ge(query, begin), hn::Lt(query, end)), load(score), hidden),
            score);
    }
  }
}

HWY_INLINE bool any_too_large(const float* block_sum) {
  auto large = hn::Gt(load(block_sum), splat(kLargestSum));
  for (int64_t lane = kLanes; lane < kBlockRows; lane += kLanes) {
    large = hn::Or(large, hn::Gt(load(block_sum + lane), splat(kLargestSum)));
  }
  return !hn::AllFalse(kFloats, large);
}

// Moves the shift to the largest of `scores`, for the queries whose `block_sum` is too large. The
// others keep every bit, so a token's result does not depend on its neighbours.
HWY_NOINLINE void follow_maximum(const float* scores, int64_t keys, const float* block_sum,
                                 const HeadState& head, int64_t dim) {
  for (int64_t lane = 0; lane < kBlockRows; lane += kLanes) {
    const Vector before = hn::Neg(load(head.shift + lane));
    Vector max = before;
    for (int64_t key = 0; key < keys; ++key)
      max = hn::Max(max, load(scores + key * kBlockRows + lane));
    max = hn::IfThenElse(hn::Gt(load(block_sum + lane), splat(kLargestSum)), max, before);
    const Vector decay = power_of_two(hn::Sub(before, max));
    store(hn::Neg(max), head.shift + lane);
    store(hn::Mul(load(head.sum + lane), decay), head.sum + lane);
    for (int64_t i = lane; i < dim * kBlockRows; i += kBlockRows) {
      store(hn::Mul(load(head.output + i), decay), head.output + i);
    }
  }
}

HWY_INLINE void weigh_scores(float* scores, int64_t keys, const float* shift, float* block_sum) {
  for (int64_t lane = 0; lane < kBlockRows; lane += kLanes) {
    Vector sum = splat(0);
    for (int64_t i = lane; i < keys * kBlockRows; i += kBlockRows) {
      const Vector weight = power_of_two(hn::Add(load(scores + i), load(shift + lane)));
      store(weight, scores + i);
      sum = hn::Add(sum, weight);
    }
    store(sum, block_sum + lane);
  }
}

// A block of one KV head, packed.
struct KeyBlock {
  const float* keys;
  const float* values;
  const float* next_keys;
  const float* next_values;
  int64_t count;
  int64_t distance;  // From its first key to the first query.
};

template <class Precision>
HWY_INLINE void add_block(const AttentionShape& shape, const KeyBlock& block,
                          const HeadState& head) {
  HWY_ALIGN float weights[kBlockRows * kBlockRows];
  HWY_ALIGN float block_sum[kBlockRows];
  const ScoreUse scoring{{{}, block.next_keys}};
  const auto score = [&](auto use) {
    multiply<Precision>(block.keys, block.count, head.queries,
                        ceil_div(shape.head_dim, Precision::kPerWord), use, weights);
  };
  const auto weigh = [&] {
    std::ranges::fill(block_sum, 0.0F);
    score(WeighUse{scoring, head.shift, block_sum});
  };
  const bool masked =
      block.distance == 0 || (shape.window > 0 && block.distance + kBlockRows > shape.window);
  if (masked || shape.cap > 0) {
    score(scoring);
    if (shape.cap > 0) soft_cap(shape.cap * kLog2E, weights, block.count * kBlockRows);
    if (masked) mask_scores(weights, block.count, block.distance, shape.window);
    std::ranges::fill(block_sum, std::numeric_limits<float>::infinity());
    follow_maximum(weights, block.count, block_sum, head, shape.head_dim);
    weigh_scores(weights, block.count, head.shift, block_sum);
  } else if (weigh(); any_too_large(block_sum)) {
    score(scoring);
    follow_maximum(weights, block.count, block_sum, head, shape.head_dim);
    weigh();
  }
  for (int64_t lane = 0; lane < kBlockRows; lane += kLanes) {
    store(hn::Add(load(head.sum + lane), load(block_sum + lane)), head.sum + lane);
  }
  multiply<Precision>(
      block.values, shape.head_dim, Precision::pack_columns(weights, block.count, weights),
      ceil_div(block.count, Precision::kPerWord), ValueUse{{{}, block.next_values}}, head.output);
}

template <class Precision>
void attend(const AttentionShape& shape, int64_t kv_head, Matrix queries, Matrix keys,
            Matrix values, Matrix out) {
  const int64_t dim = shape.head_dim;
  const int64_t group = shape.heads / shape.kv_heads;
  const int64_t head_floats = dim * kBlockRows;
  thread_local Scratch scratch;
  float* packed_keys = scratch.floats(2 * head_floats + group * HeadState::floats(dim));
  float* packed_values = packed_keys + head_floats;
  float* states = packed_values + head_floats;

  for (int64_t h = 0; h < group; ++h) {
    const HeadState head(states + h * HeadState::floats(dim), dim);
    const float* from = &element(queries, 0, (kv_head * group + h) * dim);
    for (int64_t i = 0; i < head_floats; i += kLanes) {
      store(hn::Mul(load(from + i), splat(shape.scale * kLog2E)), head.queries + i);
      store(splat(0), head.output + i);
    }
    Precision::pack_columns(head.queries, dim, head.queries);
    std::fill_n(head.shift, kBlockRows, std::numeric_limits<float>::max());
    std::fill_n(head.sum, kBlockRows, 0.0F);
  }

  // Newest first: every query sees a key of its own block, which gives it a shift.
  const int64_t first_query = keys.rows - queries.rows;
  const int64_t oldest =
      shape.window > 0 ? std::max<int64_t>(first_query - shape.window + 1, 0) : 0;
  for (int64_t first = first_query; first + kBlockRows > oldest; first -= kBlockRows) {
    const int64_t count = std::min(kBlockRows, keys.rows - first);
    const int64_t next = std::max<int64_t>(first - kBlockRows, 0);
    const float* value_rows = &element(values, first, kv_head * dim);
    const KeyBlock block{
        .keys = Precision::pack_columns(&element(keys, first, kv_head * dim), dim, packed_keys),
        .values = Precision::pack_row(value_rows, count, packed_values),
        .next_keys = &element(keys, next, kv_head * dim),
        .next_values = &element(values, next, kv_head * dim),
        .count = count,
        .distance = first_query - first};
    for (int64_t i = kBlockRows; i < head_floats; i += kBlockRows) {
      Precision::pack_row(value_rows + i, count, packed_values + i);
    }
    for (int64_t h = 0; h < group; ++h) {
      add_block<Precision>(shape, block, HeadState(states + h * HeadState::floats(dim), dim));
    }
  }

  for (int64_t h = 0; h < group; ++h) {
    const HeadState head(states + h * HeadState::floats(dim), dim);
    float* to = &element(out, 0, (kv_head * group + h) * dim);
    for (int64_t lane = 0; lane < kBlockRows; lane += kLanes) {
      const Vector inverse = hn::Div(splat(1), load(head.sum + lane));
      for (int64_t i = lane; i < head_floats; i += kBlockRows) {
        store(hn::Mul(load(head.output + i), inverse), to + i);
      }
    }
  }
}

}  // namespace ropesearch::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
