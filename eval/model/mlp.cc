// The keys and tensors of the dense feed-forward part.
#include "eval/model/tensors.h"

namespace ropesearch {
namespace {

void read(const Fields& config, ModelConfig& model) {
  const bool llama4 = model.family.experts == ExpertStyle::llama4;
  model.intermediate = config.count(llama4 ? "intermediate_size_mlp" : "intermediate_size");
}

void gather(LayerTensors& layer) {
  const ModelConfig& model = layer.config;
  const int64_t hidden = model.hidden;
  const int64_t width = model.intermediate * layer.kind.mlp_multiple;
  const TensorLayout layout = model.family.layout;
  if (const TensorNames& names = model.family.names; names.plain_up != nullptr) {
    layer.projection(kGate, names.plain_up, width, hidden, model.mlp_bias);
    layer.projection(kDown, names.plain_down, hidden, width, model.mlp_bias);
  } else if (layout == TensorLayout::phi3 || layout == TensorLayout::glm) {
    layer.projection(kGate, "mlp.gate_up_proj", 2 * width, hidden);
    layer.split(kGate, {width, width});
    layer.projection(kDown, "mlp.down_proj", hidden, width);
  } else {
    layer.gated_mlp(model.family.experts == ExpertStyle::llama4 ? "feed_forward" : "mlp", width);
  }
}

}  // namespace

const SublayerKind kMlp{read, gather};

}  // namespace ropesearch
