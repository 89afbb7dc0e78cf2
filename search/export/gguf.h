// Reads a GGUF file's header, and writes a copy with some keys and small tensors changed.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "eval/io/files.h"

namespace ropesearch {

// Little-endian files of versions 2 and 3. Tensors are copied as bytes, so any quantisation passes.
class Gguf {
 public:
  static constexpr int64_t kMostHeaderBytes = int64_t{256} << 20;

  // Throws InputError.
  explicit Gguf(fs::path path);

  // Empty if the key is absent, or of another type.
  std::optional<std::string> text(std::string_view key) const;
  std::optional<double> number(std::string_view key) const;

  void set(const std::string& key, uint32_t value);
  void set(const std::string& key, float value);
  void set(const std::string& key, std::string_view value);
  void add_vector(const std::string& name, std::span<const float> values);
  // Of keys and tensors alike.
  void erase_starting_with(std::string_view prefix);

  void write(const fs::path& path) const;

 private:
  struct Entry {
    std::string key;
    uint32_t type = 0;
    std::string bytes;
  };
  struct Tensor {
    std::string name;
    std::string shape_and_type;
    int64_t begin = 0;  // In the source's data.
    int64_t size = 0;
    std::string own_bytes;  // If it is a new one.
  };

  const Entry* find(std::string_view key) const;
  void put(Entry entry);
  int64_t padded(int64_t size) const { return (size + alignment_ - 1) / alignment_ * alignment_; }

  fs::path path_;
  std::vector<Entry> entries_;
  std::vector<Tensor> tensors_;
  int64_t alignment_ = 32;
  int64_t data_begin_ = 0;
};

}  // namespace ropesearch
