#include "eval/model/stored_name.h"

#include "eval/model/tensors.h"

namespace ropesearch {

std::string stored_name(const Checkpoint& checkpoint, const ModelConfig& config,
                        const std::string& name) {
  std::vector<std::string> others;
  if (config.family.layout == TensorLayout::gpt_neox && name == kHeadName)
    others = {"embed_out.weight"};
  // A text model that was saved alone may keep the names that it had in a multimodal one.
  if (config.multimodal || config.family.rope.has_sections) {
    others = {"language_model." + name, "model.language_model." + name.substr(name.find('.') + 1)};
    if (name == kHeadName) others.pop_back();
  }
  for (const std::string& other : others) {
    if (checkpoint.has(other)) return other;
  }
  return name;
}

}  // namespace ropesearch
