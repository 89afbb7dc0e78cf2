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

  struct Tensor {
    std::string name;
    std::vector<int64_t> shape;  // A row's length first.
    uint32_t type = 0;
    size_t part = 0;
    int64_t begin = 0;  // In that part's file.
    int64_t size = 0;
    std::string own_bytes;  // If it is a new one.

    double elements() const;
  };

  // Of a whole file, or of any part of a split one. Throws InputError.
  explicit Gguf(const fs::path& path);

  const fs::path& path() const { return parts_.front(); }
  // Empty if the key is absent, or of another type.
  std::optional<std::string> text(std::string_view key) const;
  std::optional<double> number(std::string_view key) const;
  bool has_key_with(std::string_view part) const;

  const std::vector<Tensor>& tensors() const { return tensors_; }
  // Null if there is none.
  const Tensor* tensor(std::string_view name) const;
  // The first `count` values, which are whole blocks. Empty for a type that is not expanded here.
  std::vector<float> values(const Tensor& tensor, int64_t count) const;

  void set(const std::string& key, uint32_t value);
  void set(const std::string& key, float value);
  void set(const std::string& key, std::string_view value);
  void add_vector(const std::string& name, std::span<const float> values);
  // Of keys and tensors alike.
  void erase_starting_with(std::string_view prefix);

  // As one file.
  int64_t bytes() const;
  void write(const fs::path& path) const;

 private:
  struct Entry {
    std::string key;
    uint32_t type = 0;
    std::string bytes;
  };

  // Adds its tensors, and returns its keys.
  std::vector<Entry> read_part(const fs::path& path);
  std::string header() const;
  const Entry* find(std::string_view key) const;
  void put(Entry entry);
  int64_t padded(int64_t size) const { return (size + alignment_ - 1) / alignment_ * alignment_; }

  std::vector<fs::path> parts_;
  std::vector<Entry> entries_;
  std::vector<Tensor> tensors_;
  int64_t alignment_ = 32;
};

// By its first bytes.
bool is_gguf(const fs::path& path);

}  // namespace ropesearch
