// The keys and tensors of Gemma 4's embeddings for each layer.
#include "eval/model/tensors.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

void read(const Fields& config, ModelConfig& model) {
  model.layer_embedding = config.count("hidden_size_per_layer_input", 0, 0);
  if (model.layer_embedding == 0) return;
  if (model.layer_embedding > kMaxHeadDim ||
      config.count("vocab_size_per_layer_input") != model.vocabulary) {
    throw InputError(
        "{}: expected vocab_size_per_layer_input to be vocab_size, and a "
        "hidden_size_per_layer_input of at most {}",
        config.source(), kMaxHeadDim);
  }
}

void gather(LayerTensors& layer) {
  const int64_t hidden = layer.config.hidden;
  const int64_t width = layer.config.layer_embedding;
  layer[kEmbeddingGate] = layer.tensor("per_layer_input_gate.weight", {width, hidden});
  layer[kEmbeddingOutput] = layer.tensor("per_layer_projection.weight", {hidden, width});
  layer[kAfterEmbeddingNorm] = layer.tensor("post_per_layer_input_norm.weight", {hidden});
}

}  // namespace

const SublayerKind kLayerEmbedding{read, gather};

}  // namespace ropesearch
