// The dense feed-forward part.
#include "eval/layers/sublayer.h"

namespace ropesearch {
namespace {

void read(const Fields& config, ModelConfig& model) {
  const bool llama4 = model.family.experts == ExpertStyle::llama4;
  model.intermediate = config.count(llama4 ? "intermediate_size_mlp" : "intermediate_size");
  model.mlp_bias = config.flag("mlp_bias", false) || model.family.plain_mlp;
}

void gather(LayerTensors& layer) {
  const ModelConfig& model = layer.config;
  const int64_t hidden = model.hidden;
  const int64_t width = model.intermediate;
  if (model.family.layout == TensorLayout::gpt_neox) {
    layer.projection(kGate, "mlp.dense_h_to_4h", width, hidden, model.mlp_bias);
    layer.projection(kDown, "mlp.dense_4h_to_h", hidden, width, model.mlp_bias);
  } else if (model.family.layout == TensorLayout::phi3) {
    layer.projection(kGate, "mlp.gate_up_proj", 2 * width, hidden);
    layer.split(kGate, {width, width});
    layer.projection(kDown, "mlp.down_proj", hidden, width);
  } else {
    layer.gated_mlp(model.family.experts == ExpertStyle::llama4 ? "feed_forward" : "mlp", width);
  }
}

class Mlp final : public Sublayer {
 public:
  Mlp(const ModelConfig& model, Room& room) : gated_(room.gated(model.intermediate)) {}

  void run(const LayerStep& step) const override {
    const Matrix gated = step.like_in(gated_);
    step.device.gated_linear(step.in,
                             {step.linear(kGate), step.linear(kUp), step.config.activation}, gated);
    step.device.add_linear(gated, step.linear(kDown), step.out);
  }

 private:
  Matrix gated_;
};

}  // namespace

const SublayerKind kMlp{read, gather, make_sublayer<Mlp>};

}  // namespace ropesearch
