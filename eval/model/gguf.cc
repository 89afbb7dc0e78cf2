#include "eval/model/gguf.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <fstream>
#include <regex>

#include "eval/io/descriptor.h"
#include "eval/model/gguf_blocks.h"
#include "kernels/error.h"
#include "kernels/tensor.h"

namespace ropesearch {
namespace {

constexpr std::string_view kMagic = "GGUF";
enum Type : uint32_t {
  kUint16 = 2,
  kUint32 = 4,
  kInt32 = 5,
  kFloat = 6,
  kString = 8,
  kArray = 9,
  kUint64 = 10
};
// By type; zero for strings and arrays.
constexpr std::array<uint64_t, 13> kSizes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
constexpr uint64_t kMostEntries = 1 << 20;
constexpr uint32_t kMostDimensions = 4;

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

// llama.cpp finds them by their names, as in model-00001-of-00003.gguf.
std::vector<fs::path> parts_of(const fs::path& path) {
  static const std::regex kPart(R"((.*)-\d{5}-of-(\d{5})(\.gguf))", std::regex::icase);
  const std::string name = path.filename();
  std::smatch found;
  if (!std::regex_match(name, found, kPart) || std::stoi(found[2]) == 0) return {path};
  std::vector<fs::path> parts;
  for (int part = 1; part <= std::stoi(found[2]); ++part) {
    parts.push_back(path.parent_path() / fmt::format("{}-{:05}-of-{}{}", found.str(1), part,
                                                     found.str(2), found.str(3)));
  }
  return parts;
}

}  // namespace

double Gguf::Tensor::elements() const {
  double product = 1;
  for (const int64_t extent : shape) product *= static_cast<double>(extent);
  return product;
}

Gguf::Gguf(const fs::path& path) {
  for (const fs::path& part : parts_of(path)) {
    std::vector<Entry> entries = read_part(part);
    if (parts_.empty()) entries_ = std::move(entries);
    parts_.push_back(part);
  }
  const auto count = static_cast<double>(tensors_.size());
  const double parts = std::max(number("split.count").value_or(1), 1.0);
  if (parts != static_cast<double>(parts_.size()) ||
      (parts > 1 && number("split.tensors.count") != count)) {
    throw InputError(
        "{} is of a file in {} parts, which are not all beside it under their own names, as in "
        "NAME-00001-of-{:05}.gguf",
        path.string(), parts, parts);
  }
  std::erase_if(entries_, [](const Entry& entry) { return entry.key.starts_with("split."); });
}

std::vector<Gguf::Entry> Gguf::read_part(const fs::path& path) {
  Header header(path);
  if (header.take(kMagic.size()) != kMagic) header.refuse("not a GGUF file");
  const auto version = header.get<uint32_t>();
  if (version != 2 && version != 3) header.refuse(fmt::format("its version is {}", version));
  const auto tensor_count = header.get<uint64_t>();
  const auto entry_count = header.get<uint64_t>();
  if (std::max(tensor_count, entry_count) > kMostEntries - tensors_.size())
    header.refuse("it claims over 2^20 entries");
  std::vector<Entry> entries;
  int64_t alignment = 32;
  while (entries.size() < entry_count) {
    Entry entry{header.text(), header.get<uint32_t>()};
    const size_t begin = header.position();
    header.skip_value(entry.type);
    entry.bytes = header.since(begin);
    if (entry.key == "general.alignment" && entry.type == kUint32)
      alignment = decode<uint32_t>(entry.bytes);
    entries.push_back(std::move(entry));
  }
  const size_t first = tensors_.size();
  while (tensors_.size() - first < tensor_count) {
    Tensor tensor{.name = header.text(), .part = parts_.size()};
    const auto dimensions = header.get<uint32_t>();
    if (dimensions < 1 || dimensions > kMostDimensions) header.refuse("a tensor has no shape");
    while (tensor.shape.size() < dimensions) tensor.shape.push_back(header.get<int64_t>());
    tensor.type = header.get<uint32_t>();
    tensor.begin = header.get<int64_t>();
    tensors_.push_back(std::move(tensor));
  }

  if (alignment < 1 || alignment > 1 << 20) header.refuse("its alignment is out of range");
  if (parts_.empty()) alignment_ = alignment;
  const int64_t data = round_up(static_cast<int64_t>(header.position()), alignment);
  // llama.cpp requires tensors to follow one another, so each ends where the next begins.
  int64_t end = static_cast<int64_t>(fs::file_size(path)) - data;
  for (size_t i = tensors_.size(); i-- > first;) {
    Tensor& tensor = tensors_[i];
    if (tensor.begin < 0 || tensor.begin >= end) header.refuse("cut short, or out of order");
    tensor.size = std::exchange(end, tensor.begin) - tensor.begin;
    tensor.begin += data;
    const BlockFormat* format = find_block_format(tensor.type);
    if (format == nullptr) continue;
    const double bytes = tensor.elements() / format->values * format->bytes;
    if (!(bytes > 0 && bytes <= static_cast<double>(tensor.size))) header.refuse("cut short");
    // Another part may be aligned otherwise.
    tensor.size = std::llround(bytes);
  }
  return entries;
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
  if (entry->type == kUint64) return static_cast<double>(decode<uint64_t>(entry->bytes));
  if (entry->type == kFloat) return decode<float>(entry->bytes);
  return std::nullopt;
}

bool Gguf::has_key_with(std::string_view part) const {
  return std::ranges::any_of(
      entries_, [&](const Entry& entry) { return entry.key.find(part) != std::string::npos; });
}

const Gguf::Tensor* Gguf::tensor(std::string_view name) const {
  const auto found = std::ranges::find(tensors_, name, &Tensor::name);
  return found == tensors_.end() ? nullptr : &*found;
}

std::vector<float> Gguf::values(const Tensor& tensor, int64_t count) const {
  const BlockFormat* format = find_block_format(tensor.type);
  if (format == nullptr || count % format->values != 0) return {};
  std::string bytes(std::min(count / format->values * format->bytes, tensor.size), '\0');
  std::ifstream file(parts_.at(tensor.part), std::ios::binary);
  file.exceptions(std::ios::failbit);
  file.seekg(tensor.begin).read(bytes.data(), std::ssize(bytes));
  return expand_blocks(*format, bytes);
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
  tensors_.push_back({name, {std::ssize(values)}, kF32, 0, 0, std::ssize(bytes), bytes});
}

void Gguf::erase_starting_with(std::string_view prefix) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.key.starts_with(prefix); });
  std::erase_if(tensors_, [&](const Tensor& tensor) { return tensor.name.starts_with(prefix); });
}

std::string Gguf::header() const {
  std::string header = std::string(kMagic) + encode<uint32_t>(3) +
                       encode<uint64_t>(tensors_.size()) + encode<uint64_t>(entries_.size());
  for (const Entry& entry : entries_) {
    header += encode_text(entry.key) + encode(entry.type) + entry.bytes;
  }
  int64_t offset = 0;
  for (const Tensor& tensor : tensors_) {
    header += encode_text(tensor.name) + encode<uint32_t>(tensor.shape.size());
    for (const int64_t extent : tensor.shape) header += encode(extent);
    header += encode(tensor.type) + encode(offset);
    offset += padded(tensor.size);
  }
  header.resize(padded(std::ssize(header)));
  return header;
}

int64_t Gguf::bytes() const {
  int64_t total = std::ssize(header());
  for (const Tensor& tensor : tensors_) total += padded(tensor.size);
  return total;
}

void Gguf::write(const fs::path& path) const {
  constexpr int64_t kBlock = 4 << 20;
  const Descriptor out(path, O_WRONLY | O_CREAT | O_EXCL);
  out.write(header());
  std::string block;
  for (const Tensor& tensor : tensors_) {
    out.write(tensor.own_bytes);
    std::ifstream source(parts_[tensor.part], std::ios::binary);
    source.exceptions(std::ios::failbit);
    source.seekg(tensor.begin);
    for (int64_t left = tensor.size - std::ssize(tensor.own_bytes); left > 0; left -= kBlock) {
      block.resize(std::min(left, kBlock));
      source.read(block.data(), std::ssize(block));
      out.write(block);
    }
    out.write(std::string(padded(tensor.size) - tensor.size, '\0'));
  }
  out.sync();
}

bool is_gguf(const fs::path& path) {
  std::error_code absent;
  if (!fs::is_regular_file(path, absent)) return false;
  std::string start(kMagic.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kMagic;
}

}  // namespace ropesearch
