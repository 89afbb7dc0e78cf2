// Qwen's Gated DeltaNet (arXiv 2412.06464).
#include <array>
#include <cmath>

#include "eval/layers/recurrent.h"
#include "kernels/convert.h"

namespace ropesearch {
namespace {

using namespace delta_net;

class DeltaNet final : public Sublayer {
 public:
  DeltaNet(const ModelConfig& model, Allocator& allocator)
      : shape_(model.recurrent),
        split_(model.family.linear_attention == &kSplitDeltaNet),
        heads_(shape_, allocator),
        mixed_(allocator.floats(shape_.channels() + (split_ ? 0 : shape_.value_width()))),
        piece_(allocator.floats(std::max(shape_.key_width(), shape_.value_width()))),
        steps_(allocator.floats(shape_.heads)),
        strengths_(allocator.floats(shape_.heads)),
        normed_(allocator.operands(shape_.value_width())),
        blocks_before_{allocator.layer.matrix(Dtype::f32, kBlockRows, shape_.key_width()),
                       allocator.layer.matrix(Dtype::f32, kBlockRows, shape_.key_width()),
                       allocator.layer.matrix(Dtype::f32, kBlockRows, shape_.value_width())},
        last_inputs_{allocator.snapshots(input_floats(0)), allocator.snapshots(input_floats(1)),
                     allocator.snapshots(input_floats(2))} {}

  void run(const LayerStep& step) const override {
    Backend& device = step.device;
    set_rates(step);
    device.linear(step.in, step.linear(kMixed), step.like_in(mixed_));
    device.linear(step.in, step.linear(kStepSize), step.like_in(steps_));
    device.linear(step.in, step.linear(kStrength), step.like_in(strengths_));
    const Matrix queries = step.like_in(heads_.queries);
    const Matrix keys = step.like_in(heads_.keys);
    convolve(step, 0, queries);
    convolve(step, 1, keys);
    convolve(step, 2, step.like_in(heads_.values));
    // Keys get a length of one, and queries one over the root of their width.
    const auto dim = static_cast<float>(shape_.key_dim);
    device.normalise(keys, {step.weights[kKeyNorm], {}, 1e-6F / dim, 1 / std::sqrt(dim)}, keys);
    device.normalise(queries, {step.weights[kKeyNorm], {}, 1e-6F / dim, 1 / dim}, queries);
    const Matrix result = heads_.run(step, step.like_in(steps_), step.like_in(strengths_));
    if (step.out.rows == 0) return;

    const Matrix normed = step.like_out(normed_);
    device.normalise(result, {step.weights[kOutputNorm], {}, step.config.norm_epsilon}, normed);
    device.multiply(step.needed(output_gates(step)), Activation::silu, normed);
    device.add_linear(normed, step.linear(kOutput), step.out);
  }

  std::vector<Region> kept(int64_t /*rows*/, int64_t points) const override {
    std::vector<Region> regions = {heads_.kept(points)};
    for (const int64_t which : {0, 1, 2})
      regions.emplace_back(last_inputs_[which], points * input_floats(which));
    return regions;
  }

  void recall(const LayerStep& step) const override { set_rates(step); }

 private:
  void set_rates(const LayerStep& step) const {
    if (step.first > 0) return;
    std::vector<float> rates = floats_of(step.host_weights[kLogRates]);
    for (float& rate : rates) rate = std::exp(rate);
    upload(step.device, rates, heads_.rates);
  }

  // Of a snapshot of the convolution over queries, keys or values.
  int64_t input_floats(int64_t which) const {
    return (shape_.taps - 1) * blocks_before_[which].cols;
  }

  Matrix output_gates(const LayerStep& step) const {
    if (!split_) return take(step, shape_.channels(), shape_.value_width());
    const Matrix gates{piece_.data, Dtype::f32, step.in.rows, shape_.value_width()};
    step.device.linear(step.in, {step.weights[kOutputGate]}, gates);
    return gates;
  }

  // Unless they are split, each key head's outputs are its query, its key, and its value heads'
  // values and gates. `first` and `width` count over all heads.
  Matrix take(const LayerStep& step, int64_t first, int64_t width) const {
    const int64_t heads = split_ ? 1 : shape_.key_heads;
    const Matrix piece{piece_.data, Dtype::f32, step.in.rows, width};
    step.device.copy_columns(heads, width / heads,
                             {step.like_in(mixed_), first / heads, mixed_.cols / heads},
                             {piece, 0, width / heads});
    return piece;
  }

  void convolve(const LayerStep& step, int64_t which, Matrix out) const {
    const int64_t first = which * shape_.key_width();
    const Matrix piece = take(step, first, out.cols);
    const Matrix before = blocks_before_[which];
    step.device.convolve(
        piece,
        {step.first == 0 ? Matrix{} : before, rows_of(step.weights[kTaps], first, out.cols),
         step.config.activation, branching_of(step, last_inputs_[which])},
        out);
    // Only a pass's last chunk ends inside a block.
    if (piece.rows % kBlockRows != 0) return;
    step.device.copy_columns(1, out.cols, {piece.slice(piece.rows - kBlockRows, kBlockRows)},
                             {before});
  }

  RecurrentShape shape_;
  bool split_;
  RecurrentHeads heads_;
  Matrix mixed_, piece_, steps_, strengths_, normed_;
  std::array<Matrix, 3> blocks_before_;
  std::array<float*, 3> last_inputs_;
};

}  // namespace

std::unique_ptr<Sublayer> make_delta_net(const ModelConfig& model, Allocator& allocator) {
  return std::make_unique<DeltaNet>(model, allocator);
}

}  // namespace ropesearch
