// The keys and tensors of Lightning Attention.
#include "eval/model/tensors.h"

namespace ropesearch {
namespace {

using namespace lightning;

ResidualGains read_gains(const Fields& config, const std::string& part) {
  return {static_cast<float>(config.positive(part + "_alpha_factor", 1)),
          static_cast<float>(config.positive(part + "_beta_factor", 1))};
}

void read(const Fields& config, ModelConfig& model) {
  const AttentionShape& shape = model.attention;
  model.recurrent = {shape.heads, shape.heads, shape.head_dim, shape.head_dim};
  model.recurrent.check(config.source());
  for (LayerKind& kind : model.kinds) {
    kind.mixer_gains = read_gains(config, kind.mixer == &kLightning ? "linear_attn" : "full_attn");
    kind.feed_forward_gains = read_gains(config, "mlp");
  }
}

void gather(LayerTensors& layer) {
  const int64_t width = layer.config.query_width();
  const int64_t hidden = layer.config.hidden;
  layer.projection(kMixed, "self_attn.qkv_proj", 3 * width, hidden);
  layer.projection(kOutputGate, "self_attn.output_gate", width, hidden);
  layer[kOutputNorm] = layer.tensor("self_attn.norm.weight", {width});
  layer.projection(kOutput, "self_attn.out_proj", hidden, width);
}

}  // namespace

const SublayerKind kLightning{read, gather};

}  // namespace ropesearch
