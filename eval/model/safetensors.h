// The tensors of a checkpoint: one safetensors file, or shards and their index.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "eval/io/files.h"
#include "kernels/tensor.h"

namespace ropesearch {

inline constexpr int64_t kMaxHeaderBytes = 16 << 20;

class Checkpoint {
 public:
  // Maps the files and checks that every tensor lies inside its own. Throws InputError.
  explicit Checkpoint(const fs::path& folder);

  bool has(const std::string& name) const { return tensors_.contains(name); }
  // Throws InputError if the tensor is absent or has another shape.
  Weight get(const std::string& name, const std::vector<int64_t>& shape) const;

 private:
  struct Tensor {
    std::string source;
    std::string dtype;
    std::vector<int64_t> shape;
    const std::byte* data = nullptr;
    int64_t bytes = 0;
  };
  using Tensors = std::map<std::string, Tensor>;

  Tensors map_file(const fs::path& path);

  fs::path folder_;
  std::vector<std::shared_ptr<void>> mappings_;
  Tensors tensors_;
};

}  // namespace ropesearch
