// A model's weights by name, whether or not they are quantised.
#pragma once

#include "eval/model/quantised_tensor.h"

namespace ropesearch {

// A name and a shape are those that a tensor has when it is not quantised. It is for one thread.
class Checkpoint {
 public:
  // Throws InputError.
  explicit Checkpoint(const fs::path& folder);

  const Shards& shards() const { return shards_; }
  const QuantisationConfig& quantisation() const { return config_; }
  bool has(const std::string& name) const;
  // Both throw InputError if the tensor is absent or has another shape, and live as long as this.
  Weight get(const std::string& name, const std::vector<int64_t>& shape) const;
  // Null if it is not quantised.
  const QuantisedTensor* quantised(const std::string& name,
                                   const std::vector<int64_t>& shape) const;

 private:
  Shards shards_;
  QuantisationConfig config_;
  mutable std::map<std::pair<std::string, std::vector<int64_t>>, QuantisedTensor> read_;
};

}  // namespace ropesearch
