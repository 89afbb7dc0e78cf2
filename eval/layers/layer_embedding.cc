// Gemma 4's embedding for each layer, which the residual gates. It is made anew from the tokens in
// every layer, which costs little beside the layer, and so is never held for a whole context.
#include <cmath>
#include <numbers>

#include "eval/layers/sublayer.h"

namespace ropesearch {
namespace {

class LayerEmbedding final : public Sublayer {
 public:
  LayerEmbedding(const ModelConfig& model, Allocator& allocator)
      : embedded_(allocator.floats(model.hidden)),
        operand_(allocator.operands(model.hidden)),
        all_layers_(allocator.floats(model.layers * model.layer_embedding)),
        sum_(allocator.floats(model.layer_embedding)),
        own_(allocator.operands(sum_.cols)),
        gates_(allocator.operands(sum_.cols)),
        d_gated_(allocator.gradient_operands(sum_.cols)) {}

  void run(const LayerStep& step) const override {
    prepare(step);
    step.device.multiply(step.like_in(gates_), step.config.activation, step.like_in(own_));
    step.device.add_linear(step.like_in(own_), {step.weights[kEmbeddingOutput]}, step.out);
  }

  void backward(const BackwardStep& step) const override {
    Backend& device = step.device;
    const Matrix d_gated = step.like_in(d_gated_);
    prepare(step);
    device.linear(step.d_result, back_through({step.weights[kEmbeddingOutput]}), d_gated);
    device.gate_backward(d_gated, step.config.activation, step.like_in(gates_), step.like_in(own_));
    device.add_linear(step.like_in(gates_), back_through({step.weights[kEmbeddingGate]}), step.out);
  }

 private:
  // Fills `own_`, from a projection of the token's embedding and a table of its own, and `gates_`.
  void prepare(const LayerStep& step) const {
    Backend& device = step.device;
    const int64_t width = sum_.cols;
    const Token* tokens = step.rows.tokens_from(step.first);
    const Matrix sum = step.like_in(sum_);
    // The projection's gain undoes the embedding's.
    device.embed(step.shared[kEmbedding], 1, tokens, step.like_in(embedded_));
    device.copy_columns(1, operand_.cols, {step.like_in(embedded_)}, {step.like_in(operand_)});
    device.linear(step.like_in(operand_),
                  {rows_of(step.shared[kLayerEmbeddingProjection], step.layer * width, width)},
                  sum);
    device.normalise(sum, step.config.norm(step.shared[kLayerEmbeddingNorm]), sum);
    device.embed(step.shared[kLayerEmbeddings], std::sqrt(static_cast<float>(width)), tokens,
                 step.like_in(all_layers_));
    device.add_heads(1, {step.like_in(all_layers_), step.layer * width}, sum);
    device.scale(1 / std::numbers::sqrt2_v<float>, sum);
    device.copy_columns(1, width, {sum}, {step.like_in(own_)});
    device.linear(step.in, {step.weights[kEmbeddingGate]}, step.like_in(gates_));
  }

  Matrix embedded_, operand_, all_layers_, sum_, own_, gates_, d_gated_;
};

}  // namespace

std::unique_ptr<Sublayer> make_layer_embedding(const ModelConfig& model, Allocator& allocator) {
  return std::make_unique<LayerEmbedding>(model, allocator);
}

}  // namespace ropesearch
