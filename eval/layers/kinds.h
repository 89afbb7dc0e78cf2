// A layer is a token mixer and a feed-forward part. These are the kinds, each in a file of its own.
#pragma once

#include <memory>

namespace ropesearch {

class Fields;
class LayerTensors;
class Sublayer;
struct ModelConfig;
struct Room;

struct SublayerKind {
  // Reads the keys that this kind needs. Throws InputError.
  void (*read)(const Fields& config, ModelConfig& model);
  // Names its tensors in one layer.
  void (*gather)(LayerTensors& layer);
  // What runs it, for all layers of this kind.
  std::unique_ptr<Sublayer> (*make)(const ModelConfig& model, Room& room);
};

extern const SublayerKind kSoftmaxAttention;
extern const SublayerKind kLatentAttention;
extern const SublayerKind kDeltaNet;
extern const SublayerKind kLightning;

extern const SublayerKind kMlp;
extern const SublayerKind kExperts;

}  // namespace ropesearch
