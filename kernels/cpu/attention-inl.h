// Tiled causal attention with an online softmax, a block of keys at a time.
#if defined(ROPESEARCH_CPU_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPESEARCH_CPU_ATTENTION_INL_H
#undef ROPESEARCH_CPU_ATTENTION_INL_H
#else
#define ROPESEARCH_CPU_ATTENTION_INL_H
#endif

#include <hwy/cache_control.h>

#include <limits>

#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {

// One query head's running state for a block of queries. Scores are in units of log 2.
struct HeadState {
  float* queries;  // [head_dim][kBlockRows], scaled and packed.
  float* output;   // [head_dim][kBlockRows], not yet divided by `sum`.
  float* max;      // [kBlockRows]
  float* sum;      // [kBlockRows]

  static int64_t floats(int64_t head_dim) { return (2 * head_dim + 2) * kBlockRows; }

  HeadState(float* memory, int64_t head_dim)
      : queries(memory),
        output(queries + head_dim * kBlockRows),
        max(output + head_dim * kBlockRows),
        sum(max + kBlockRows) {}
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

// Turns scores into weights in place. `decay` is what the output so far must be multiplied by.
HWY_INLINE void update_softmax(float* scores, int64_t keys, const HeadState& head, float* decay) {
  for (int64_t strip = 0; strip < kBlockRows; strip += kTileVectors * kLanes) {
    Vector max[kTileVectors];
    Vector sum[kTileVectors];
#pragma GCC unroll 4
    for (int64_t v = 0; v < kTileVectors; ++v) {
      max[v] = load(head.max + strip + v * kLanes);
      sum[v] = splat(0);
    }
    for (int64_t key = 0; key < keys; ++key) {
#pragma GCC unroll 4
      for (int64_t v = 0; v < kTileVectors; ++v) {
        max[v] = hn::Max(max[v], load(scores + key * kBlockRows + strip + v * kLanes));
      }
    }
    for (int64_t key = 0; key < keys; ++key) {
#pragma GCC unroll 4
      for (int64_t v = 0; v < kTileVectors; ++v) {
        float* score = scores + key * kBlockRows + strip + v * kLanes;
        const Vector weight = power_of_two(hn::Sub(load(score), max[v]));
        sum[v] = hn::Add(sum[v], weight);
        store(weight, score);
      }
    }
#pragma GCC unroll 4
    for (int64_t v = 0; v < kTileVectors; ++v) {
      const int64_t lane = strip + v * kLanes;
      const Vector shrink = power_of_two(hn::Sub(load(head.max + lane), max[v]));
      store(shrink, decay + lane);
      store(hn::MulAdd(load(head.sum + lane), shrink, sum[v]), head.sum + lane);
      store(max[v], head.max + lane);
    }
  }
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
  HWY_ALIGN float scores[kBlockRows * kBlockRows];
  HWY_ALIGN float decay[kBlockRows];

  for (int64_t h = 0; h < group; ++h) {
    const HeadState head(states + h * HeadState::floats(dim), dim);
    const float* from = &element(queries, 0, (kv_head * group + h) * dim);
    for (int64_t i = 0; i < head_floats; i += kLanes) {
      store(hn::Mul(load(from + i), splat(shape.scale * kLog2E)), head.queries + i);
      store(splat(0), head.output + i);
    }
    Precision::pack_columns(head.queries, dim, head.queries);
    // Finite, so that a block whose keys are all outside the window yields no NaN.
    std::fill_n(head.max, kBlockRows, std::numeric_limits<float>::lowest());
    std::fill_n(head.sum, kBlockRows, 0.0F);
  }

  const int64_t first_query = keys.rows - queries.rows;
  const int64_t oldest =
      shape.window > 0 ? std::max<int64_t>(first_query - shape.window + 1, 0) : 0;
  for (int64_t first = oldest / kBlockRows * kBlockRows; first < keys.rows; first += kBlockRows) {
    const int64_t count = std::min(kBlockRows, keys.rows - first);
    const int64_t distance = first_query - first;
    const bool masked = distance == 0 || (shape.window > 0 && distance + kBlockRows > shape.window);
    const float* key_words =
        Precision::pack_columns(&element(keys, first, kv_head * dim), dim, packed_keys);
    const float* value_rows = &element(values, first, kv_head * dim);
    const float* value_words = Precision::pack_row(value_rows, count, packed_values);
    for (int64_t i = kBlockRows; i < head_floats; i += kBlockRows) {
      Precision::pack_row(value_rows + i, count, packed_values + i);
    }
    for (int64_t h = 0; h < group; ++h) {
      const HeadState head(states + h * HeadState::floats(dim), dim);
      multiply<Precision, 1, kBlockRows>(key_words, count, head.queries,
                                         ceil_div(dim, Precision::kPerWord), FromZero{}, scores);
      if (masked) mask_scores(scores, count, distance, shape.window);
      update_softmax(scores, count, head, decay);
      multiply<Precision, kBlockRows, 1>(
          value_words, dim, Precision::pack_columns(scores, count, scores),
          ceil_div(count, Precision::kPerWord), FromScaledOutput{decay}, head.output);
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
