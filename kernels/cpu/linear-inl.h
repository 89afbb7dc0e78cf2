// Products of activations with weights: linear layers and the streamed softmax of the head.
#if defined(ROPESEARCH_CPU_LINEAR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPESEARCH_CPU_LINEAR_INL_H
#undef ROPESEARCH_CPU_LINEAR_INL_H
#else
#define ROPESEARCH_CPU_LINEAR_INL_H
#endif

#include <limits>

#include "kernels/cpu/activation-inl.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {

// A panel of kTileRows weight rows takes 15 KB of L1. A narrow tile reads it once for each strip,
// and is faster with half.
constexpr int64_t kPanelCols = kTileVectors == 4 ? 640 : 320;
constexpr int64_t kSliceOutputs = 48;  // Outputs held at once where they are not the result.
constexpr int64_t kSliceFloats = kSliceOutputs * kBlockRows;

// A panel of weights times a block of activations, which stream from the L2 cache.
template <bool kAdd>
struct PanelUse : TileUse {
  static constexpr int64_t kRowStride = kPanelCols;
  static constexpr int64_t kDepthStride = 1;
  static constexpr int64_t kStepsAhead = 8;
  static constexpr int64_t kUnroll = 4;

  const std::byte* next_rows[2];  // Of the next panel, which is still in main memory.
  int64_t word_bytes;             // What one step takes of such a row.

  HWY_INLINE Vector start(const float* out, int64_t /*lane*/) const {
    return kAdd ? load(out) : splat(0);
  }
  HWY_INLINE void prefetch(const Operands& at, int64_t k) const {
    fetch<kL2>(next_rows[0], k * word_bytes);
    fetch<kL2>(next_rows[1], k * word_bytes);
    fetch<kL2>(at.out, 4 * (kTileFloats + k));
  }
};

// A transposed weight's panel is [input][kBlockRows], of which kSliceOutputs are used. It shares
// the L1 cache with as many columns of a block.
constexpr int64_t kTransposedInputs = 64;

template <bool kAdd>
struct TransposedUse : TileUse {
  static constexpr int64_t kRowStride = 1;
  static constexpr int64_t kDepthStride = kBlockRows;
  static constexpr int64_t kUnroll = 2;

  const float* next_block;
  const std::byte* next_panel;  // Still in main memory.
  int64_t row_bytes;
  int64_t element_bytes;

  HWY_INLINE Vector start(const float* out, int64_t /*lane*/) const {
    return kAdd ? load(out) : splat(0);
  }
  HWY_INLINE void prefetch(const Operands& at, int64_t k) const {
    fetch<kL1>(at.out, 4 * (kTileFloats + k * kTileRows));
    fetch<kL2>(next_block, 4 * (at.row / kTileRows * 8 * kBlockRows + k * 8));
    fetch<kL2>(next_panel, (k + at.row / kTileRows % 2) * row_bytes + at.row * element_bytes);
  }
};

// A task's activations, packed once, and multiplied by any rows of a weight. Weights are read where
// the checkpoint is mapped: a panel is widened or expanded into L1, and then used for every block.
template <class Precision>
class Product {
 public:
  explicit Product(Matrix in) : blocks_(in.blocks()), cols_(in.cols) {
    thread_local Scratch scratch;
    const int64_t stride = words(cols_) * kBlockRows;
    float* packed = scratch.floats(Precision::kPerWord == 1 ? 1 : blocks_ * stride);
    for (int64_t b = 0; b < blocks_; ++b, packed += Precision::kPerWord == 1 ? 0 : stride) {
      in_[b] = Precision::pack_columns(block_of(in, b), cols_, packed);
    }
  }

  // `out` is [block][output - outputs.begin][kBlockRows], with `stride` floats between blocks.
  void apply(const Linear& linear, Range outputs, bool add, float* out, int64_t stride) const {
    if (linear.transposed) {
      apply_transposed(linear.weight, outputs, add, out, stride);
    } else {
      apply_rows(linear.weight, outputs, add, out, stride);
    }
    if (!linear.bias.empty()) add_bias(linear.bias, outputs, out, stride);
  }

 private:
  static int64_t words(int64_t cols) { return ceil_div(cols, Precision::kPerWord); }

  void apply_rows(const Weight& weight, Range outputs, bool add, float* out, int64_t stride) const {
    constexpr int64_t kRows = Precision::kPanelRows;
    HWY_ALIGN float panel[kRows * kPanelCols];
    const int64_t step = round_up(ceil_div(cols_, ceil_div(cols_, kPanelCols)), 32);
    for (int64_t col = 0; col < cols_; col += step) {
      const Range cols{col, std::min(col + step, cols_)};
      for (int64_t row = outputs.begin; row < outputs.end; row += kRows) {
        const int64_t rows = std::min(kRows, outputs.end - row);
        pack(weight, {row, row + rows}, cols, panel);
        for (int64_t b = 0; b < blocks_; ++b) {
          const float* in = in_[b] + words(col) * kBlockRows;
          float* to = out + b * stride + (row - outputs.begin) * kBlockRows;
          const int64_t next = row + kRows + 2 * b % kRows;
          if (add || col > 0) {
            multiply<Precision>(panel, rows, in, words(cols.size()), use<true>(weight, next, col),
                                to);
          } else {
            multiply<Precision>(panel, rows, in, words(cols.size()), use<false>(weight, next, col),
                                to);
          }
        }
      }
    }
  }

  void apply_transposed(const Weight& weight, Range outputs, bool add, float* out,
                        int64_t stride) const {
    HWY_ALIGN float panel[kTransposedInputs * kBlockRows] = {};
    const int64_t size = bytes_ahead(weight);
    for (int64_t col = 0; col < cols_; col += kTransposedInputs) {
      const int64_t inputs = std::min(kTransposedInputs, cols_ - col);
      const int64_t next_col = std::min(col + kTransposedInputs, cols_ - 1);
      for (int64_t first = outputs.begin; first < outputs.end; first += kSliceOutputs) {
        const Range slice{first, std::min(first + kSliceOutputs, outputs.end)};
        widen_rows(weight, {col, col + inputs}, slice, panel, kBlockRows);
        Precision::pack_columns(panel, inputs, panel);
        const std::byte* next_panel = ahead(weight, next_col, first);
        for (int64_t b = 0; b < blocks_; ++b) {
          const float* in = in_[b] + words(col) * kBlockRows;
          const float* next_block = in + words(inputs) * kBlockRows;
          float* to = out + b * stride + (first - outputs.begin) * kBlockRows;
          if (add || col > 0) {
            multiply<Precision>(
                panel, slice.size(), in, words(inputs),
                TransposedUse<true>{{}, next_block, next_panel, weight.cols * size, size}, to);
          } else {
            multiply<Precision>(
                panel, slice.size(), in, words(inputs),
                TransposedUse<false>{{}, next_block, next_panel, weight.cols * size, size}, to);
          }
        }
      }
    }
  }

  static HWY_INLINE void widen_rows(const Weight& weight, Range rows, Range cols, float* to,
                                    int64_t stride) {
    if (weight.quantised()) return expand(weight, rows, cols, to, stride);
    for (int64_t row = rows.begin; row < rows.end; ++row, to += stride)
      widen(weight, row, cols, to);
  }

  static HWY_INLINE void pack(const Weight& weight, Range rows, Range cols, float* panel) {
    widen_rows(weight, rows, cols, panel, kPanelCols);
    for (int64_t row = rows.begin; row < rows.end; ++row, panel += kPanelCols)
      Precision::pack_row(panel, cols.size(), panel);
  }

  // Where prefetching starts, and its step for one element. A quantised weight's rows need not be
  // contiguous, so it stays on a line that is in the cache.
  static HWY_INLINE const std::byte* ahead(const Weight& weight, int64_t row, int64_t col) {
    if (weight.quantised()) return reinterpret_cast<const std::byte*>(weight.quantisation);
    return weight.row(std::min(row, weight.rows - 1)) + col * size_of(weight.dtype);
  }
  static HWY_INLINE int64_t bytes_ahead(const Weight& weight) {
    return weight.quantised() ? 0 : size_of(weight.dtype);
  }

  // Each block's product fetches two rows of the next panel, from `row` on.
  template <bool kAdd>
  static HWY_INLINE PanelUse<kAdd> use(const Weight& weight, int64_t row, int64_t col) {
    return {{},
            {ahead(weight, row, col), ahead(weight, row + 1, col)},
            bytes_ahead(weight) * Precision::kPerWord};
  }

  void add_bias(const Weight& bias, Range outputs, float* out, int64_t stride) const {
    for (int64_t output = outputs.begin; output < outputs.end; ++output, out += kBlockRows) {
      float value = 0;
      widen(bias, 0, {output, output + 1}, &value);
      for (int64_t b = 0; b < blocks_; ++b) {
        for (int64_t i = b * stride; i < b * stride + kBlockRows; i += kLanes) {
          store(hn::Add(load(out + i), splat(value)), out + i);
        }
      }
    }
  }

  int64_t blocks_;
  int64_t cols_;
  const float* in_[kGroupBlocks] = {};
};

template <class Precision>
void linear(Matrix in, const Linear& layer, Range outputs, bool add, Matrix out) {
  Product<Precision>(in).apply(layer, outputs, add, &element(out, 0, outputs.begin),
                               out.cols * kBlockRows);
}

template <class Precision>
void gated_linear(Matrix in, const GatedLinear& layer, Range outputs, Matrix out) {
  const Product<Precision> product(in);
  const bool gated = !layer.up.weight.empty();
  const Activation activation = layer.activation;
  HWY_ALIGN float gates[kGroupBlocks * kSliceFloats];
  for (int64_t first = outputs.begin; first < outputs.end; first += kSliceOutputs) {
    const Range slice{first, std::min(first + kSliceOutputs, outputs.end)};
    product.apply(layer.gate, slice, false, gates, kSliceFloats);
    if (gated)
      product.apply(layer.up, slice, false, &element(out, 0, first), out.cols * kBlockRows);
    for (int64_t b = 0; b < in.blocks(); ++b) {
      float* ups = &element(out, b * kBlockRows, first);
      for (int64_t i = 0; i < slice.size() * kBlockRows; i += kLanes) {
        const Vector active = activate(activation, load(gates + b * kSliceFloats + i));
        store(gated ? hn::Mul(active, multiplicand(activation, load(ups + i))) : active, ups + i);
      }
    }
  }
}

HWY_INLINE void add_logits(const float* logits, Range tokens, PartialSoftmax& partial) {
  const int64_t count = tokens.size();
  const Vector log2e = splat(kLog2E);
  for (int64_t lane = 0; lane < kBlockRows; lane += kLanes) {
    const Vector before = load(partial.max + lane);
    Vector max = before;
    Vector choice = load(partial.choice + lane);
    for (int64_t i = 0; i < count; ++i) {
      const Vector logit = load(logits + i * kBlockRows + lane);
      choice =
          hn::IfThenElse(hn::Gt(logit, max), splat(static_cast<float>(tokens.begin + i)), choice);
      max = hn::Max(max, logit);
    }
    store(choice, partial.choice + lane);
    Vector sum = splat(0);
    for (int64_t i = 0; i < count; ++i) {
      const Vector below = hn::Sub(load(logits + i * kBlockRows + lane), max);
      sum = hn::Add(sum, power_of_two(hn::Mul(below, log2e)));
    }
    const Vector decay = power_of_two(hn::Mul(hn::Sub(before, max), log2e));
    store(hn::MulAdd(load(partial.sum + lane), decay, sum), partial.sum + lane);
    store(max, partial.max + lane);
  }
}

template <class Precision>
void softmax(Matrix in, const Head& head, Range outputs, const Token* targets, float* logits,
             PartialSoftmax* partials) {
  const Product<Precision> product(in);
  HWY_ALIGN float sliced[kGroupBlocks * kSliceFloats];
  for (int64_t b = 0; b < in.blocks(); ++b) {
    std::ranges::fill(partials[b].max, -std::numeric_limits<float>::infinity());
    std::ranges::fill(partials[b].sum, 0.0F);
  }
  for (int64_t first = outputs.begin; first < outputs.end; first += kSliceOutputs) {
    const Range slice{first, std::min(first + kSliceOutputs, outputs.end)};
    product.apply({head.weight, head.bias}, slice, false, sliced, kSliceFloats);
    for (int64_t b = 0; b < in.blocks(); ++b) {
      if (head.cap > 0) soft_cap(head.cap, sliced + b * kSliceFloats, slice.size() * kBlockRows);
      add_logits(sliced + b * kSliceFloats, slice, partials[b]);
    }
    const Matrix view{reinterpret_cast<std::byte*>(sliced), Dtype::f32, in.rows, kSliceOutputs};
    for (int64_t row = 0; row < in.rows; ++row) {
      if (targets[row] >= slice.begin && targets[row] < slice.end) {
        logits[row] = element(view, row, targets[row] - first);
      }
    }
  }
}

}  // namespace ropesearch::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
