// Tiled causal attention with an online softmax, a block of keys at a time.
#if defined(ROPESEARCH_CPU_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPESEARCH_CPU_ATTENTION_INL_H
#undef ROPESEARCH_CPU_ATTENTION_INL_H
#else
#define ROPESEARCH_CPU_ATTENTION_INL_H
#endif

#include <cmath>
#include <limits>

#include "kernels/cpu/activation-inl.h"
#include "kernels/cpu/tile-inl.h"
#include "kernels/ranges.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {

// One query head's running state for a block of queries. Scores are in units of log 2, and a key's
// weight is 2^(score + shift). Any shift gives the same softmax if no weight overflows, so it
// follows the largest score only when it must, and most blocks need no maximum and no rescaling.
struct HeadState {
  float* queries;  // [head_dim][kBlockRows], scaled and packed.
  float* output;   // [value_dim][kBlockRows], not yet divided by `sum`.
  float* shift;    // [kBlockRows]: minus the score of some key that the query has seen.
  float* sum;      // [kBlockRows]

  HeadState(float* all, int64_t index, const AttentionShape& shape)
      : queries(all + index * head_state_floats(shape)),
        output(queries + shape.head_dim * kBlockRows),
        shift(output + shape.value_dim() * kBlockRows),
        sum(shift + kBlockRows) {}
};

// A block of keys whose weights add up to more than this is weighed again with a new shift.
constexpr float kLargestSum = 0x1p24F;

// While a tile runs, the next tile's rows of `out` are fetched, and the same rows of `later`.
struct AttentionUse : TileUse {
  static constexpr int64_t kUnroll = 2;
  // A narrower tile would ask for the same lines once for each strip, which costs more than it
  // saves.
  static constexpr bool kWholeRows = kTileVectors * kLanes == kBlockRows;

  const float* later;  // The next block of keys or of values.

  HWY_INLINE void prefetch(const Operands& at, int64_t k) const {
    if (kWholeRows) fetch<kL1>(at.out, 4 * (kTileFloats + k * kTileRows));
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
    if (kWholeRows) fetch<kL1>(at.a, 4 * (kTileFloats + k * kTileRows));
  }
};

// Each query sees the block's keys from `begin` to before `end`.
struct BlockMask {
  float begin[kBlockRows];
  float end[kBlockRows];
  const float* chosen;  // If not null, [key][query]: zero hides a key.

  // For the block of keys from `first` on. Returns false if it would hide none.
  bool cover(const KeyRange (&ranges)[kBlockRows], KeyRange by_all, Matrix choice, int64_t first) {
    chosen = choice.data == nullptr ? nullptr : &element(choice, 0, first);
    if (first >= by_all.begin && first + kBlockRows <= by_all.end && chosen == nullptr)
      return false;
    for (int64_t lane = 0; lane < kBlockRows; ++lane) {
      begin[lane] = static_cast<float>(ranges[lane].begin - first);
      end[lane] = static_cast<float>(ranges[lane].end - first);
    }
    return true;
  }
};

// The same part of what each query of a block sees. `first_query` is the first one's row of the
// keys.
inline void find_ranges(const AttentionShape& shape, const KeyMask& mask, int64_t first_query,
                        int reach, KeyRange SeenKeys::*part, KeyRange (&ranges)[kBlockRows]) {
  for (int64_t lane = 0; lane < kBlockRows; ++lane) {
    ranges[lane] = seen_keys(first_query + lane, mask.branches.at(lane, first_query), shape.window,
                             mask.chunk, reach).*
                   part;
  }
}

// `scores` is [key][query].
HWY_INLINE void mask_scores(float* scores, int64_t keys, const BlockMask& mask) {
  const Vector hidden = splat(-std::numeric_limits<float>::infinity());
  for (int64_t key = 0; key < keys; ++key) {
    const Vector at = splat(static_cast<float>(key));
    for (int64_t lane = 0; lane < kBlockRows; lane += kLanes) {
      const int64_t i = key * kBlockRows + lane;
      auto seen = hn::And(hn::Ge(at, load(mask.begin + lane)), hn::Lt(at, load(mask.end + lane)));
      if (mask.chosen != nullptr) seen = hn::And(seen, hn::Gt(load(mask.chosen + i), splat(0)));
      store(hn::IfThenElse(seen, load(scores + i), hidden), scores + i);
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
HWY_NOINLINE inline void follow_maximum(const float* scores, int64_t keys, const float* block_sum,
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
  const BlockMask* mask;  // Null if every query sees every key.
  bool first;             // The shift is then still to be found.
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
  if (block.mask != nullptr || shape.cap > 0 || block.first) {
    score(scoring);
    if (shape.cap > 0) soft_cap(shape.cap * kLog2E, weights, block.count * kBlockRows);
    if (block.mask != nullptr) mask_scores(weights, block.count, *block.mask);
    std::ranges::fill(block_sum, std::numeric_limits<float>::infinity());
    follow_maximum(weights, block.count, block_sum, head, shape.value_dim());
    weigh_scores(weights, block.count, head.shift, block_sum);
  } else if (weigh(); any_too_large(block_sum)) {
    score(scoring);
    follow_maximum(weights, block.count, block_sum, head, shape.value_dim());
    weigh();
  }
  for (int64_t lane = 0; lane < kBlockRows; lane += kLanes) {
    store(hn::Add(load(head.sum + lane), load(block_sum + lane)), head.sum + lane);
  }
  multiply<Precision>(
      block.values, shape.value_dim(), Precision::pack_columns(weights, block.count, weights),
      ceil_div(block.count, Precision::kPerWord), ValueUse{{{}, block.next_values}}, head.output);
}

// Adds a range of keys for each query to the states of a KV head's query heads.
template <class Precision>
HWY_NOINLINE void add_ranges(const AttentionShape& shape, const KeyRange (&ranges)[kBlockRows],
                             Matrix chosen, int64_t kv_head, Matrix keys, Matrix values,
                             float* states) {
  const int64_t key_dim = shape.head_dim;
  const int64_t value_dim = shape.value_dim();
  thread_local Scratch scratch;
  float* packed_keys = scratch.floats((key_dim + value_dim + 1) * kBlockRows);
  float* packed_values = packed_keys + key_dim * kBlockRows;
  const KeyRange by_any = range_of_any(ranges);
  const KeyRange by_all = range_of_all(ranges);
  if (by_any.empty()) return;

  // Newest first: near keys tend to score highest, so the shift seldom has to move again.
  for (int64_t first = round_up(by_any.end, kBlockRows) - kBlockRows;
       first + kBlockRows > by_any.begin; first -= kBlockRows) {
    BlockMask hiding;
    const bool masked = hiding.cover(ranges, by_all, chosen, first);
    const int64_t count = std::min(kBlockRows, keys.rows - first);
    const int64_t next = std::max<int64_t>(first - kBlockRows, 0);
    const float* key_rows = &element(keys, first, kv_head * key_dim);
    const float* value_rows = &element(values, first, kv_head * value_dim);
    const KeyBlock block{.keys = Precision::pack_columns(key_rows, key_dim, packed_keys),
                         .values = Precision::pack_row(value_rows, count, packed_values),
                         .next_keys = &element(keys, next, kv_head * key_dim),
                         .next_values = &element(values, next, kv_head * value_dim),
                         .count = count,
                         .mask = masked ? &hiding : nullptr,
                         .first = first + kBlockRows >= by_any.end};
    for (int64_t i = kBlockRows; i < value_dim * kBlockRows; i += kBlockRows) {
      Precision::pack_row(value_rows + i, count, packed_values + i);
    }
    for (int64_t h = 0; h < shape.heads / shape.kv_heads; ++h) {
      add_block<Precision>(shape, block, HeadState(states, h, shape));
    }
  }
}

template <class Precision>
void attend(const AttentionBlock& block, KeyRange context, float* states) {
  const auto& [shape, mask, kv_head, queries, keys, values] = block;
  const int64_t group = shape.heads / shape.kv_heads;
  const bool own = context.empty();
  for (int64_t h = 0; h < group; ++h) {
    const HeadState head(states, h, shape);
    std::fill_n(head.output, shape.value_dim() * kBlockRows, 0.0F);
    // A sink is a key that every query has seen already.
    const bool sinks = own && !mask.sinks.empty();
    float sink = 0;
    if (sinks) widen(mask.sinks, 0, {kv_head * group + h, kv_head * group + h + 1}, &sink);
    std::fill_n(head.shift, kBlockRows, sinks ? -sink * kLog2E : std::numeric_limits<float>::max());
    std::fill_n(head.sum, kBlockRows, sinks ? 1.0F : 0.0F);
  }

  for (int reach = 0; reach < mask.reaches(); ++reach) {
    KeyRange ranges[kBlockRows];
    find_ranges(shape, mask, keys.rows - queries.rows, reach,
                own ? &SeenKeys::own : &SeenKeys::context, ranges);
    for (KeyRange& range : ranges) {
      if (!own) range = {std::max(range.begin, context.begin), std::min(range.end, context.end)};
    }
    for (int64_t h = 0; h < group; ++h) {
      float* to = HeadState(states, h, shape).queries;
      const float* from =
          &element(mask.queries_for(reach, queries), 0, (kv_head * group + h) * shape.head_dim);
      for (int64_t i = 0; i < shape.head_dim * kBlockRows; i += kLanes) {
        store(hn::Mul(load(from + i), splat(shape.scale * kLog2E)), to + i);
      }
      Precision::pack_columns(to, shape.head_dim, to);
    }
    add_ranges<Precision>(shape, ranges, mask.chosen, kv_head, keys, values, states);
  }
}

// A query that has seen none of the further keys keeps every bit.
inline void merge_states(const AttentionShape& shape, float* more, float* total) {
  for (int64_t h = 0; h < shape.heads / shape.kv_heads; ++h) {
    const HeadState from(more, h, shape);
    const HeadState to(total, h, shape);
    for (int64_t lane = 0; lane < kBlockRows; lane += kLanes) {
      const Vector shift = hn::Min(load(to.shift + lane), load(from.shift + lane));
      const Vector kept = power_of_two(hn::Sub(shift, load(to.shift + lane)));
      const Vector added = power_of_two(hn::Sub(shift, load(from.shift + lane)));
      store(shift, to.shift + lane);
      store(hn::MulAdd(load(from.sum + lane), added, hn::Mul(load(to.sum + lane), kept)),
            to.sum + lane);
      for (int64_t i = lane; i < shape.value_dim() * kBlockRows; i += kBlockRows) {
        store(hn::MulAdd(load(from.output + i), added, hn::Mul(load(to.output + i), kept)),
              to.output + i);
      }
    }
  }
}

inline void write_attended(const AttentionShape& shape, int64_t kv_head, float* states, Matrix out,
                           Matrix log_sums) {
  const int64_t group = shape.heads / shape.kv_heads;
  for (int64_t h = 0; h < group; ++h) {
    const HeadState head(states, h, shape);
    float* to = &element(out, 0, (kv_head * group + h) * shape.value_dim());
    for (int64_t lane = 0; lane < kBlockRows; lane += kLanes) {
      const Vector inverse = hn::Div(splat(1), load(head.sum + lane));
      for (int64_t i = lane; i < shape.value_dim() * kBlockRows; i += kBlockRows) {
        store(hn::Mul(load(head.output + i), inverse), to + i);
      }
    }
    for (int64_t lane = 0; log_sums.cols > 0 && lane < kBlockRows; ++lane)
      element(log_sums, lane, kv_head * group + h) = std::log2(head.sum[lane]) - head.shift[lane];
  }
}

}  // namespace ropesearch::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
