// The keys and tensors of Gated DeltaNet.
#include "eval/model/tensors.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

using namespace delta_net;

void read(const Fields& config, ModelConfig& model) {
  const RecurrentShape shape = model.recurrent = {
      config.count("linear_num_value_heads", 32), config.count("linear_num_key_heads", 16),
      config.count("linear_key_head_dim", 128), config.count("linear_value_head_dim", 128),
      config.count("linear_conv_kernel_dim", 4)};
  shape.check(config.source());
  if (shape.heads % shape.key_heads != 0 || shape.taps > kBlockRows) {
    throw InputError(
        "{}: expected linear_num_value_heads to be a multiple of linear_num_key_heads, and a "
        "linear_conv_kernel_dim of at most {}",
        config.source(), kBlockRows);
  }
}

void gather(LayerTensors& layer) {
  const RecurrentShape& shape = layer.config.recurrent;
  const int64_t hidden = layer.config.hidden;
  if (layer.kind.mixer == &kSplitDeltaNet) {
    layer.projection(kMixed, "linear_attn.in_proj_qkv", shape.channels(), hidden);
    layer.projection(kStrength, "linear_attn.in_proj_b", shape.heads, hidden);
    layer.projection(kStepSize, "linear_attn.in_proj_a", shape.heads, hidden);
    layer[kOutputGate] =
        layer.tensor("linear_attn.in_proj_z.weight", {shape.value_width(), hidden});
  } else {
    layer.projection(kMixed, "linear_attn.in_proj_qkvz", shape.channels() + shape.value_width(),
                     hidden);
    layer.projection(kStrength, "linear_attn.in_proj_ba", 2 * shape.heads, hidden);
    layer.regroup(kStrength, shape.key_heads, 2);
    layer.split(kStrength, {shape.heads, shape.heads});
  }
  layer[kStepSize + 1] = layer.tensor("linear_attn.dt_bias", {shape.heads});
  layer[kTaps] = layer.tensor("linear_attn.conv1d.weight", {shape.channels(), 1, shape.taps});
  layer[kLogRates] = layer.tensor("linear_attn.A_log", {shape.heads});
  layer[kOutputNorm] = layer.tensor("linear_attn.norm.weight", {shape.value_dim});
  layer[kKeyNorm] = layer.zeros(shape.key_dim);
  layer.projection(kOutput, "linear_attn.out_proj", hidden, shape.value_width());
}

}  // namespace

const SublayerKind kDeltaNet{read, gather};
const SublayerKind kSplitDeltaNet{read, gather};

}  // namespace ropesearch
