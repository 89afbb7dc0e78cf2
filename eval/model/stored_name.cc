#include "eval/model/stored_name.h"

#include "eval/model/tensors.h"

namespace ropesearch {

std::string stored_name(const Checkpoint& checkpoint, const ModelConfig& config,
                        const std::string& name) {
  std::vector<std::string> others;
  if (config.family.layout == TensorLayout::gpt_neox && name == kHeadName)
    others = {"embed_out.weight"};
  if (config.multimodal) {
    others = {"language_model." + name, "model.language_model." + name.substr(name.find('.') + 1)};
    if (name == kHeadName) others.pop_back();
  }
  for (const std::string& other : others) {
    if (checkpoint.has(other)) return other;
  }
  return name;
}

}  // namespace ropesearch
