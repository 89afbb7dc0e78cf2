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
inline constexpr const char* kShardIndexFile = "model.safetensors.index.json";

class SafetensorsFile {
 public:
  // Maps the file and checks that every tensor lies inside it. Throws InputError, which ends in
  // `remedy` if the file is not whole.
  SafetensorsFile(const fs::path& path, std::string_view remedy);

  std::string_view bytes() const { return bytes_; }
  const std::map<std::string, std::string>& metadata() const { return metadata_; }
  std::vector<std::string> names() const;
  bool has(const std::string& name) const { return tensors_.contains(name); }
  // Throws InputError if the tensor is absent or has another shape.
  Weight get(const std::string& name, const std::vector<int64_t>& shape) const;

 private:
  struct Tensor {
    std::string dtype;
    std::vector<int64_t> shape;
    std::string_view bytes;
  };

  std::string source_;
  std::shared_ptr<void> mapping_;
  std::string_view bytes_;
  std::map<std::string, std::string> metadata_;
  std::map<std::string, Tensor> tensors_;
};

class Checkpoint {
 public:
  // Throws InputError.
  explicit Checkpoint(const fs::path& folder);

  // By their names in the folder.
  const std::map<std::string, SafetensorsFile>& files() const { return files_; }
  bool is_indexed() const { return indexed_; }
  bool has(const std::string& name) const { return file_of_.contains(name); }
  // Throws InputError if the tensor is absent or has another shape.
  Weight get(const std::string& name, const std::vector<int64_t>& shape) const;

 private:
  const SafetensorsFile& open(const std::string& name);

  fs::path folder_;
  bool indexed_ = false;
  std::map<std::string, SafetensorsFile> files_;
  std::map<std::string, std::string> file_of_;
};

}  // namespace ropesearch
