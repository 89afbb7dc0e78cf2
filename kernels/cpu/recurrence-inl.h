// Linear attention's two steps along the tokens: the short convolution, and the recurrence.
#if defined(ROPESEARCH_CPU_RECURRENCE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPESEARCH_CPU_RECURRENCE_INL_H
#undef ROPESEARCH_CPU_RECURRENCE_INL_H
#else
#define ROPESEARCH_CPU_RECURRENCE_INL_H
#endif

#include "kernels/cpu/activation-inl.h"
#include "kernels/scalar.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {

// Each lane's input from `back` tokens earlier in its own branch, or in the context before that.
// `line` holds the block before and then the block itself.
inline void inputs_of_branches(const Convolution& convolution, Matrix in, int64_t col, int64_t back,
                               const float* line, float* inputs) {
  const Branching& branching = convolution.branching;
  const int64_t reach = convolution.taps.cols - 1;
  for (int64_t lane = 0; lane < kBlockRows; ++lane) {
    const auto [at, position, point] = branching.rows.host[lane];
    const int64_t before_branch = back - (position - at);
    inputs[lane] = before_branch <= 0 ? line[kBlockRows + lane - back]
                   : back > position
                       ? 0
                       : branching.snapshots[(point * in.cols + col) * reach + before_branch - 1];
  }
}

// For one block.
inline void convolve(Matrix in, const Convolution& convolution, Matrix out) {
  const auto& [before, taps, activation, branching] = convolution;
  float line[2 * kBlockRows] = {};
  float gathered[kBlockRows];
  float weights[kBlockRows + kLanes];
  for (int64_t col = 0; col < in.cols; ++col) {
    if (before.rows > 0) std::copy_n(&element(before, 0, col), kBlockRows, line);
    std::copy_n(&element(in, 0, col), kBlockRows, line + kBlockRows);
    widen(taps, col, {0, taps.cols}, weights);
    float* sums = &element(out, 0, col);
    std::fill_n(sums, kBlockRows, 0.0F);
    for (int64_t tap = 0; tap < taps.cols; ++tap) {
      const int64_t back = taps.cols - 1 - tap;
      const float* inputs = line + kBlockRows - back;
      if (!branching.rows.empty()) {
        inputs_of_branches(convolution, in, col, back, line, gathered);
        inputs = gathered;
      }
      for (int64_t lane = 0; lane < kBlockRows; lane += kLanes) {
        store(hn::MulAdd(splat(weights[tap]), load(inputs + lane), load(sums + lane)), sums + lane);
      }
    }
    for (int64_t lane = 0; lane < kBlockRows; lane += kLanes)
      store(activate(activation, load(sums + lane)), sums + lane);
  }
}

// The state's columns do not meet. So a strip of them, [key_dim][kLanes], stays in the L1 cache for
// a whole block of tokens.
inline void recur_strip(const Recurrence& recurrence, int64_t head, int64_t first, Range cols,
                        const float* decays, const float* strengths, float* strip, Matrix out) {
  const int64_t dim = recurrence.key_dim();
  const int64_t key_col = head / (recurrence.heads / recurrence.key_heads) * dim;
  const Branching& branching = recurrence.branching;
  const auto snapshot = [&](int64_t point) {
    return branching.snapshots + (strip - recurrence.state) +
           point * Recurrence::state_floats(recurrence.heads, dim, recurrence.value_dim());
  };
  int64_t point =
      std::upper_bound(branching.points + branching.first_point,
                       branching.points + branching.end_point, branching.first_position + first) -
      branching.points;
  float lanes[kLanes] = {};
  for (int64_t row = first; row < std::min(first + kBlockRows, out.rows); ++row) {
    if (!branching.rows.empty()) {
      const BranchRow& own = branching.rows.host[row];
      if (own.position == 0) {
        std::fill_n(strip, dim * kLanes, 0.0F);
      } else if (own.position == own.at) {
        std::copy_n(snapshot(own.point), dim * kLanes, strip);
      }
    }
    const float* key = &element(recurrence.keys, row, key_col);
    const float* query = &element(recurrence.queries, row, key_col);
    const Vector decay = splat(decays[row - first]);
    for (int64_t i = 0; i < cols.size(); ++i)
      lanes[i] = element(recurrence.values, row, cols.begin + i);
    Vector news = load(lanes);
    if (recurrence.strengths.data != nullptr) {
      Vector known = splat(0);
      for (int64_t i = 0; i < dim; ++i) {
        known = hn::MulAdd(splat(key[i * kBlockRows]), load(strip + i * kLanes), known);
      }
      news = hn::Mul(hn::NegMulAdd(known, decay, news), splat(strengths[row - first]));
    }
    Vector sum = splat(0);
    for (int64_t i = 0; i < dim; ++i) {
      const Vector kept = hn::Mul(load(strip + i * kLanes), decay);
      const Vector updated = hn::MulAdd(splat(key[i * kBlockRows]), news, kept);
      store(updated, strip + i * kLanes);
      sum = hn::MulAdd(splat(query[i * kBlockRows]), updated, sum);
    }
    float sums[kLanes];
    store(sum, sums);
    for (int64_t i = 0; i < cols.size(); ++i) element(out, row, cols.begin + i) = sums[i];
    if (point < branching.end_point &&
        branching.points[point] == branching.first_position + row + 1) {
      std::copy_n(strip, dim * kLanes, snapshot(point++));
    }
  }
}

inline void recur(const Recurrence& recurrence, int64_t head, Matrix out) {
  const int64_t width = recurrence.value_dim();
  const int64_t floats = Recurrence::state_floats(1, recurrence.key_dim(), width);
  float* state = recurrence.state + head * floats;
  if (recurrence.fresh) std::fill_n(state, floats, 0.0F);
  for (int64_t first = 0; first < out.rows; first += kBlockRows) {
    float decays[kBlockRows];
    float strengths[kBlockRows];
    const bool gated = recurrence.steps.data != nullptr;
    for (int64_t i = 0; i < kBlockRows; ++i) {
      const float step = gated ? softplus(element(recurrence.steps, first + i, head)) : 1;
      decays[i] = std::exp(-recurrence.rates[head] * step);
      strengths[i] = gated ? sigmoid(element(recurrence.strengths, first + i, head)) : 1;
    }
    std::fill_n(&element(out, first, head * width), width * kBlockRows, 0.0F);
    for (int64_t col = 0; col < width; col += kLanes) {
      const Range cols{head * width + col, head * width + std::min(col + kLanes, width)};
      recur_strip(recurrence, head, first, cols, decays, strengths,
                  state + col * recurrence.key_dim(), out);
    }
  }
}

}  // namespace ropesearch::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
