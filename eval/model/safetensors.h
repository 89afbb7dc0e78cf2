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

struct StoredTensor {
  std::string dtype;
  std::vector<int64_t> shape;
  std::string_view bytes;  // Inside the file, but not yet checked against the shape.
};

class SafetensorsFile {
 public:
  // Maps the file and checks that every tensor lies inside it. Throws InputError, which ends in
  // `remedy` if the file is not whole.
  SafetensorsFile(const fs::path& path, std::string_view remedy);

  const std::string& source() const { return source_; }
  std::string_view bytes() const { return bytes_; }
  const std::map<std::string, std::string>& metadata() const { return metadata_; }
  std::vector<std::string> names() const;
  bool has(const std::string& name) const { return tensors_.contains(name); }
  const StoredTensor& at(const std::string& name) const { return tensors_.at(name); }
  // Throws InputError if the tensor is absent, or has another shape or a type that is no Dtype.
  Weight get(const std::string& name, const std::vector<int64_t>& shape) const;

 private:
  std::string source_;
  std::shared_ptr<void> mapping_;
  std::string_view bytes_;
  std::map<std::string, std::string> metadata_;
  std::map<std::string, StoredTensor> tensors_;
};

class Shards {
 public:
  // Throws InputError.
  explicit Shards(const fs::path& folder);

  // By their names in the folder.
  const std::map<std::string, SafetensorsFile>& files() const { return files_; }
  bool has(const std::string& name) const { return file_of_.contains(name); }
  // Throws InputError if the tensor is absent.
  const SafetensorsFile& file_of(const std::string& name) const;
  // For a message: the tensor's file, or else the folder.
  std::string source_of(const std::string& name) const;

 private:
  const SafetensorsFile& open(const std::string& name);

  fs::path folder_;
  std::map<std::string, SafetensorsFile> files_;
  std::map<std::string, std::string> file_of_;
};

}  // namespace ropesearch
