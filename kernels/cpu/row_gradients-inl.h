// The gradients of operations on each token alone: norms, gates and the softmax of the head.
#if defined(ROPESEARCH_CPU_ROW_GRADIENTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPESEARCH_CPU_ROW_GRADIENTS_INL_H
#undef ROPESEARCH_CPU_ROW_GRADIENTS_INL_H
#else
#define ROPESEARCH_CPU_ROW_GRADIENTS_INL_H
#endif

#include "kernels/cpu/linear-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {

inline void normalise_backward(Matrix in, const Norm& norm, Matrix d_out, Matrix d_in) {
  const int64_t width = norm.gain.cols;
  thread_local Scratch scratch;
  float* gains = scratch.floats(width);
  widen(norm.gain, 0, {0, width}, gains);
  const Vector share = splat(1 / static_cast<float>(width));
  for (int64_t first = 0; first < in.cols; first += width) {
    for (int64_t lane = 0; lane < kBlockRows; lane += kLanes) {
      const float* xs = &element(in, lane, first);
      const float* slopes = &element(d_out, lane, first);
      float* to = &element(d_in, lane, first);
      const auto d_unit = [&](int64_t col) HWY_ATTR {
        return hn::Mul(load(slopes + col * kBlockRows), splat(gains[col] + norm.gain_offset));
      };
      Vector centre = splat(0);
      Vector d_centre = splat(0);
      for (int64_t col = 0; norm.centred && col < width; ++col) {
        centre = hn::MulAdd(load(xs + col * kBlockRows), share, centre);
        d_centre = hn::MulAdd(d_unit(col), share, d_centre);
      }
      Vector squares = splat(0);
      Vector along = splat(0);
      for (int64_t col = 0; col < width; ++col) {
        const Vector x = hn::Sub(load(xs + col * kBlockRows), centre);
        squares = hn::MulAdd(x, x, squares);
        along = hn::MulAdd(x, d_unit(col), along);
      }
      const Vector variance = hn::MulAdd(squares, share, splat(norm.epsilon));
      const Vector scale = hn::Div(splat(1), hn::Sqrt(variance));
      along = hn::Div(hn::Mul(along, share), variance);
      for (int64_t col = 0; col < width; ++col) {
        const Vector x = hn::Sub(load(xs + col * kBlockRows), centre);
        store(hn::Mul(hn::NegMulAdd(x, along, hn::Sub(d_unit(col), d_centre)), scale),
              to + col * kBlockRows);
      }
    }
  }
}

inline void gate_backward(Matrix d_out, Activation activation, Matrix gates, Matrix ups) {
  const float* slopes = block_of(d_out, 0);
  float* gate = block_of(gates, 0);
  float* up = block_of(ups, 0);
  for (int64_t i = 0; i < gates.cols * kBlockRows; i += kLanes) {
    const Vector x = load(gate + i);
    Vector d_gate = hn::Mul(load(slopes + i), activation_slope(activation, x));
    if (ups.cols > 0) {
      d_gate = hn::Mul(d_gate, multiplicand(activation, load(up + i)));
      const Vector d_up = hn::Mul(load(slopes + i), activate(activation, x));
      const bool clamps = activation == Activation::clamped;
      store(clamps ? hn::IfThenZeroElse(is_clamped(load(up + i)), d_up) : d_up, up + i);
    }
    store(d_gate, gate + i);
  }
}

// A block's softmax over the whole vocabulary.
struct WholeSoftmax : PartialSoftmax {
  // It caps the logits in place.
  WholeSoftmax(Matrix all, float cap) : PartialSoftmax{}, logits(block_of(all, 0)) {
    std::ranges::fill(max, -std::numeric_limits<float>::infinity());
    for (int64_t first = 0; first < all.cols; first += kBlockRows) {
      const Range slice{first, std::min(first + kBlockRows, all.cols)};
      if (cap > 0) soft_cap(cap, logits + first * kBlockRows, slice.size() * kBlockRows);
      add_logits(logits + first * kBlockRows, slice, *this);
    }
    for (int64_t lane = 0; lane < kBlockRows; ++lane) log_sum[lane] = std::log(sum[lane]);
  }

  HWY_INLINE Vector log_probability(int64_t token, int64_t lane) const {
    return hn::Sub(hn::Sub(load(logits + token * kBlockRows + lane), load(max + lane)),
                   load(log_sum + lane));
  }

  float* logits;
  float log_sum[kBlockRows];
};

HWY_INLINE Vector exponential(Vector x) { return power_of_two(hn::Mul(x, splat(kLog2E))); }

inline void classify(const Classification& all, int64_t first) {
  const int64_t rows = std::min(kBlockRows, all.logits.rows - first);
  const int64_t vocabulary = all.logits.cols;
  const bool compared = all.reference.cols > 0;
  const bool differentiated = all.d_logits.cols > 0;
  const WholeSoftmax own(all.logits.slice(first, rows), all.cap);
  const WholeSoftmax reference(all.reference.slice(first, rows), all.cap);
  float on_own[kBlockRows] = {};
  float on_reference[kBlockRows] = {};
  float on_target[kBlockRows] = {};
  for (int64_t lane = 0; lane < rows; ++lane) {
    const int64_t row = first + lane;
    const float logit = element(all.logits, row, all.targets[row]);
    all.nll[row] = own.max[lane] - logit + own.log_sum[lane];
    all.choices[row] = own.choice[lane];
    if (!differentiated) continue;
    on_reference[lane] = compared ? all.divergence_weights[row] : 0;
    on_own[lane] = all.loss_weights[row] + on_reference[lane];
    const float bend = all.cap > 0 ? logit / all.cap : 0;
    on_target[lane] = all.loss_weights[row] * (1 - bend * bend);
  }

  float divergences[kBlockRows] = {};
  float* d_logits = block_of(all.d_logits.slice(first, rows), 0);
  for (int64_t slice = 0; slice < vocabulary; slice += kBlockRows) {
    for (int64_t lane = 0; lane < kBlockRows; lane += kLanes) {
      Vector sum = splat(0);
      for (int64_t token = slice; token < std::min(slice + kBlockRows, vocabulary); ++token) {
        const Vector log_own = own.log_probability(token, lane);
        Vector theirs = splat(0);
        if (compared) {
          const Vector log_theirs = reference.log_probability(token, lane);
          theirs = exponential(log_theirs);
          sum = hn::MulAdd(theirs, hn::Sub(log_theirs, log_own), sum);
        }
        if (!differentiated) continue;
        const int64_t i = token * kBlockRows + lane;
        Vector slope = hn::NegMulAdd(theirs, load(on_reference + lane),
                                     hn::Mul(exponential(log_own), load(on_own + lane)));
        if (all.cap > 0) slope = hn::Mul(slope, cap_slope(all.cap, load(own.logits + i)));
        store(slope, d_logits + i);
      }
      store(hn::Add(load(divergences + lane), sum), divergences + lane);
    }
  }
  std::copy_n(divergences, rows, all.divergences + first);
  for (int64_t lane = 0; differentiated && lane < rows; ++lane)
    d_logits[all.targets[first + lane] * kBlockRows + lane] -= on_target[lane];
}

}  // namespace ropesearch::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
