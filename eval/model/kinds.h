// A layer is a token mixer, a feed-forward part and perhaps an embedding of its own. Each kind is
// described in a file here, and run by one in eval/layers.
#pragma once

namespace ropesearch {

class Fields;
class LayerTensors;
struct ModelConfig;

struct SublayerKind {
  // Reads the keys that this kind needs. Throws InputError.
  void (*read)(const Fields& config, ModelConfig& model);
  // Names its tensors in one layer.
  void (*gather)(LayerTensors& layer);
};

extern const SublayerKind kSoftmaxAttention;
extern const SublayerKind kLocalAttention;  // The same, where sliding layers have other heads.
extern const SublayerKind kLatentAttention;
extern const SublayerKind kDeltaNet;
extern const SublayerKind kSplitDeltaNet;  // The same, with each projection stored alone.
extern const SublayerKind kLightning;

extern const SublayerKind kMlp;
extern const SublayerKind kExperts;
extern const SublayerKind kMlpBesideExperts;

extern const SublayerKind kLayerEmbedding;

}  // namespace ropesearch
