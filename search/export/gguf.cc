#include "search/export/gguf.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>

#include "eval/io/descriptor.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr std::string_view kMagic = "GGUF";
enum Type : uint32_t { kUint16 = 2, kUint32 = 4, kInt32 = 5, kFloat = 6, kString = 8, kArray = 9 };
// By type; zero for strings and arrays.
constexpr std::array<uint64_t, 13> kSizes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
constexpr uint64_t kMostEntries = 1 << 20;

template <class T>
std::string encode(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string encode_text(std::string_view text) {
  return encode<uint64_t>(text.size()) + std::string(text);
}

template <class T>
T decode(std::string_view bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

// Keeps what it has read, so that a value can be copied without being understood.
class Header {
 public:
  explicit Header(const fs::path& path) : path_(path), file_(path, std::ios::binary) {
    if (!fs::is_regular_file(path) || !file_) refuse("cannot be read");
    size_ = fs::file_size(path);
  }

  [[noreturn]] void refuse(std::string_view why) const {
    throw InputError("{}: {}; expected a whole GGUF file of version 2 or 3", path_.string(), why);
  }

  size_t position() const { return read_.size(); }
  std::string since(size_t begin) const { return read_.substr(begin); }

  std::string_view take(uint64_t count, uint64_t width = 1) {
    const size_t begin = position();
    if (count > (Gguf::kMostHeaderBytes - begin) / width) refuse("its header is over 256 MiB");
    if (begin + count * width > size_) refuse("cut short");
    read_.resize(begin + count * width);
    if (!file_.read(&read_[begin], static_cast<std::streamsize>(count * width)))
      refuse("cut short");
    return std::string_view(read_).substr(begin);
  }

  template <class T>
  T get() {
    return decode<T>(take(sizeof(T)));
  }

  std::string text() { return std::string(take(get<uint64_t>())); }

  void skip_value(uint32_t type) {
    uint64_t count = 1;
    if (type == kArray) {
      type = get<uint32_t>();
      count = get<uint64_t>();
    }
    if (type >= kSizes.size() || type == kArray) refuse("a value has an unknown type");
    if (type != kString) take(count, kSizes[type]);
    for (uint64_t i = 0; type == kString && i < count; ++i) text();
  }

 private:
  fs::path path_;
  std::ifstream file_;
  uint64_t size_ = 0;
  std::string read_;
};

}  // namespace

Gguf::Gguf(fs::path path) : path_(std::move(path)) {
  Header header(path_);
  if (header.take(kMagic.size()) != kMagic) header.refuse("not a GGUF file");
  const auto version = header.get<uint32_t>();
  if (version != 2 && version != 3) header.refuse(fmt::format("its version is {}", version));
  const auto tensors = header.get<uint64_t>();
  const auto entries = header.get<uint64_t>();
  if (std::max(tensors, entries) > kMostEntries) header.refuse("it claims over 2^20 entries");
  while (entries_.size() < entries) {
    Entry entry{header.text(), header.get<uint32_t>()};
    const size_t begin = header.position();
    header.skip_value(entry.type);
    entry.bytes = header.since(begin);
    entries_.push_back(std::move(entry));
  }
  while (tensors_.size() < tensors) {
    Tensor tensor{header.text()};
    const size_t begin = header.position();
    header.take(header.get<uint32_t>(), sizeof(uint64_t));
    header.get<uint32_t>();
    tensor.shape_and_type = header.since(begin);
    tensor.begin = header.get<int64_t>();
    tensors_.push_back(std::move(tensor));
  }

  const double alignment = number("general.alignment").value_or(32);
  if (!(alignment >= 1 && alignment <= 1 << 20)) header.refuse("its alignment is out of range");
  alignment_ = static_cast<int64_t>(alignment);
  data_begin_ = padded(static_cast<int64_t>(header.position()));
  // llama.cpp requires tensors to follow one another, so each ends where the next begins.
  int64_t end = static_cast<int64_t>(fs::file_size(path_)) - data_begin_;
  for (size_t i = tensors_.size(); i-- > 0;) {
    auto& tensor = tensors_[i];
    if (tensor.begin < 0 || tensor.begin >= end) header.refuse("cut short, or out of order");
    tensor.size = std::exchange(end, tensor.begin) - tensor.begin;
  }
}

const Gguf::Entry* Gguf::find(std::string_view key) const {
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  return found == entries_.end() ? nullptr : &*found;
}

std::optional<std::string> Gguf::text(std::string_view key) const {
  const Entry* entry = find(key);
  if (entry == nullptr || entry->type != kString) return std::nullopt;
  return entry->bytes.substr(sizeof(uint64_t));
}

std::optional<double> Gguf::number(std::string_view key) const {
  const Entry* entry = find(key);
  if (entry == nullptr) return std::nullopt;
  if (entry->type == kUint16) return decode<uint16_t>(entry->bytes);
  if (entry->type == kUint32) return decode<uint32_t>(entry->bytes);
  if (entry->type == kInt32) return decode<int32_t>(entry->bytes);
  if (entry->type == kFloat) return decode<float>(entry->bytes);
  return std::nullopt;
}

void Gguf::put(Entry entry) {
  std::erase_if(entries_, [&](const Entry& old) { return old.key == entry.key; });
  entries_.push_back(std::move(entry));
}

void Gguf::set(const std::string& key, uint32_t value) { put({key, kUint32, encode(value)}); }
void Gguf::set(const std::string& key, float value) { put({key, kFloat, encode(value)}); }
void Gguf::set(const std::string& key, std::string_view value) {
  put({key, kString, encode_text(value)});
}

void Gguf::add_vector(const std::string& name, std::span<const float> values) {
  constexpr uint32_t kF32 = 0;
  const std::string bytes(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  tensors_.push_back({name, encode<uint32_t>(1) + encode<uint64_t>(values.size()) + encode(kF32), 0,
                      std::ssize(bytes), bytes});
}

void Gguf::erase_starting_with(std::string_view prefix) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.key.starts_with(prefix); });
  std::erase_if(tensors_, [&](const Tensor& tensor) { return tensor.name.starts_with(prefix); });
}

void Gguf::write(const fs::path& path) const {
  std::string header = std::string(kMagic) + encode<uint32_t>(3) +
                       encode<uint64_t>(tensors_.size()) + encode<uint64_t>(entries_.size());
  for (const Entry& entry : entries_) {
    header += encode_text(entry.key) + encode(entry.type) + entry.bytes;
  }
  int64_t offset = 0;
  for (const Tensor& tensor : tensors_) {
    header += encode_text(tensor.name) + tensor.shape_and_type + encode(offset);
    offset += padded(tensor.size);
  }
  header.resize(padded(std::ssize(header)));

  constexpr int64_t kBlock = 4 << 20;
  const Descriptor out(path, O_WRONLY | O_CREAT | O_EXCL);
  out.write(header);
  std::ifstream source(path_, std::ios::binary);
  source.exceptions(std::ios::failbit);
  std::string block;
  for (const Tensor& tensor : tensors_) {
    out.write(tensor.own_bytes);
    source.seekg(data_begin_ + tensor.begin);
    for (int64_t left = tensor.size - std::ssize(tensor.own_bytes); left > 0; left -= kBlock) {
      block.resize(std::min(left, kBlock));
      source.read(block.data(), std::ssize(block));
      out.write(block);
    }
    out.write(std::string(padded(tensor.size) - tensor.size, '\0'));
  }
  out.sync();
}

}  // namespace ropesearch
