// A checkpoint's tensors, in the order that the forward pass takes them.
#pragma once

#include <functional>

#include "eval/model/config.h"
#include "eval/model/slots.h"
#include "kernels/backend.h"

namespace ropesearch {

inline constexpr const char* kHeadName = "lm_head.weight";
const char* embedding_name(const ModelConfig& config);

// Gives the tensor of that name and shape.
using TensorSource =
    std::function<Weight(const std::string& name, const std::vector<int64_t>& shape)>;

// One layer's group, as its parts fill it. Names are those below the layer's own.
class LayerTensors {
 public:
  LayerTensors(const ModelConfig& model, int64_t index, const TensorSource& source,
               WeightGroups& weights);

  Weight& operator[](int64_t slot);
  Weight tensor(const std::string& name, const std::vector<int64_t>& shape) const;
  // Fills `slot` and, with a bias, the next.
  void projection(int64_t slot, const std::string& name, int64_t outputs, int64_t inputs,
                  bool bias = false);
  // Fills kGate, kUp and kDown, by Llama's names below `name`.
  void gated_mlp(const std::string& name, int64_t width);
  // Shares the projection at `slot` out among itself and those that follow it.
  void split(int64_t slot, const std::vector<int64_t>& widths);
  // Copies the projection at `slot`, with its outputs from [head][piece] to [piece][head].
  void regroup(int64_t slot, int64_t heads, int64_t pieces);
  // The gain of a norm that has none stored, and takes Norm::gain_offset instead.
  Weight zeros(int64_t width);

  const ModelConfig& config;
  const LayerKind& kind;

 private:
  const TensorSource& source_;
  WeightGroups& weights_;
  std::vector<Weight>& group_;
  std::string prefix_;
};

// Empty for an empty weight.
Weight rows_of(const Weight& weight, int64_t first, int64_t count);

// Asks `source` for each tensor that the config implies, by transformers' names.
WeightGroups gather_weights(const ModelConfig& config, const TensorSource& source);

}  // namespace ropesearch
