#include "eval/model/checkpoint.h"

#include "kernels/error.h"

namespace ropesearch {

Checkpoint::Checkpoint(const fs::path& folder)
    : shards_(folder), config_(read_quantisation(folder)) {
  if (config_.method != "awq") return;
  // AutoAWQ divides the output of an MLP without a gate by these.
  for (const auto& [name, file] : shards_.files()) {
    for (const std::string& tensor : file.names()) {
      if (!tensor.ends_with(".act.scales")) continue;
      throw InputError("{}: {}: a scale on the activations is not implemented", file.source(),
                       tensor);
    }
  }
}

bool Checkpoint::has(const std::string& name) const {
  return shards_.has(name) || is_quantised(shards_, name);
}

const QuantisedTensor* Checkpoint::quantised(const std::string& name,
                                             const std::vector<int64_t>& shape) const {
  // Only products and embeddings expand a weight. A module's of three sides is a convolution's.
  const bool matrices = shape.size() == 2 || (shape.size() == 3 && !name.ends_with(".weight"));
  if (!matrices || !is_quantised(shards_, name)) return nullptr;
  auto found = read_.find({name, shape});
  if (found == read_.end())
    found = read_.try_emplace({name, shape}, read_quantised(shards_, config_, name, shape)).first;
  return &found->second;
}

Weight Checkpoint::get(const std::string& name, const std::vector<int64_t>& shape) const {
  const QuantisedTensor* tensor = quantised(name, shape);
  if (tensor == nullptr) return shards_.file_of(name).get(name, shape);
  Weight weight = shaped(nullptr, Dtype::f32, shape);
  weight.quantisation = &tensor->stored;
  return weight;
}

}  // namespace ropesearch
