#include "eval/model/safetensors.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/mman.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "eval/io/descriptor.h"
#include "eval/io/fields.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr int64_t kLengthBytes = 8;
constexpr const char* kSingleFile = "model.safetensors";

std::shared_ptr<void> map_read_only(const fs::path& path, size_t size) {
  try {
    const Descriptor file(path, O_RDONLY);
    void* memory = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
    if (memory == MAP_FAILED) {  // NOLINT(performance-no-int-to-ptr)
      throw std::system_error(errno, std::generic_category(), path.string());
    }
    return {memory, [size](void* mapped) { munmap(mapped, size); }};
  } catch (const std::system_error& error) {
    throw InputError("{}", error.what());
  }
}

// The file is a little-endian length, that much JSON, and the tensors' bytes.
std::string_view header_of(std::string_view file, const std::string& name,
                           std::string_view remedy) {
  if (file.starts_with("version https://git-lfs")) {
    throw InputError("{}: a Git LFS pointer, not the weights; run `git lfs pull`", name);
  }
  uint64_t length = 0;
  std::memcpy(&length, file.data(), kLengthBytes);
  if (length > kMaxHeaderBytes) {
    throw InputError("{}: not safetensors, or its header of {} bytes is past the limit of {}", name,
                     length, kMaxHeaderBytes);
  }
  if (length > file.size() - kLengthBytes) {
    throw InputError("{}: cut short inside its header; {}", name, remedy);
  }
  return file.substr(kLengthBytes, length);
}

}  // namespace

SafetensorsFile::SafetensorsFile(const fs::path& path, std::string_view remedy)
    : source_(path.string()) {
  const size_t size = fs::file_size(path);
  if (size < kLengthBytes) throw InputError("{}: cut short at {} bytes; {}", source_, size, remedy);
  mapping_ = map_read_only(path, size);
  bytes_ = {static_cast<const char*>(mapping_.get()), size};
  const std::string_view text = header_of(bytes_, source_, remedy);
  const std::string_view data = bytes_.substr(kLengthBytes + text.size());

  check_json(text, source_);
  const auto header = nlohmann::json::parse(text);  // Unordered: linear in the number of tensors.
  if (!header.is_object()) throw InputError("{}: its header is not a JSON object", source_);
  for (const auto& entry : header.items()) {
    if (entry.key() == "__metadata__") {
      for (const auto& note : entry.value().items()) {
        if (note.value().is_string()) metadata_[note.key()] = note.value().get<std::string>();
      }
      continue;
    }
    const Json json = entry.value();
    const Fields fields(json, source_ + ": " + entry.key());
    const std::vector<int64_t> offsets = fields.indices("data_offsets", INT64_MAX);
    if (offsets.size() != 2 || offsets[0] > offsets[1]) {
      throw InputError("{}: data_offsets is {}; expected [begin, end]", fields.source(), offsets);
    }
    if (offsets[1] > std::ssize(data)) {
      throw InputError("{}: the file is cut short, with {} of {} bytes of data; {}",
                       fields.source(), data.size(), offsets[1], remedy);
    }
    tensors_[entry.key()] = {fields.text("dtype"), fields.indices("shape", INT32_MAX),
                             data.substr(offsets[0], offsets[1] - offsets[0])};
  }
}

std::vector<std::string> SafetensorsFile::names() const {
  std::vector<std::string> all;
  all.reserve(tensors_.size());
  for (const auto& [name, tensor] : tensors_) all.push_back(name);
  return all;
}

Weight SafetensorsFile::get(const std::string& name, const std::vector<int64_t>& shape) const {
  if (!has(name)) throw InputError("{}: it has no tensor {}", source_, name);
  const StoredTensor& tensor = tensors_.at(name);
  static const std::map<std::string, Dtype> kDtypes = {
      {"F32", Dtype::f32}, {"BF16", Dtype::bf16}, {"F16", Dtype::f16}};
  if (!kDtypes.contains(tensor.dtype)) {
    throw InputError("{}: {}: its dtype is {}; expected BF16, F16 or F32", source_, name,
                     tensor.dtype);
  }
  if (tensor.shape != shape) {
    throw InputError("{}: {}: its shape is {}, but config.json implies {}", source_, name,
                     tensor.shape, shape);
  }
  const Weight weight =
      shaped(reinterpret_cast<const std::byte*>(tensor.bytes.data()), kDtypes.at(tensor.dtype),
             shape.empty() ? std::vector<int64_t>{1} : shape);
  const int64_t elements = std::ssize(tensor.bytes) / size_of(weight.dtype);
  if (elements / weight.cols != weight.rows || elements % weight.cols != 0) {
    throw InputError("{}: {}: {} bytes do not hold the shape {} in {}", source_, name,
                     tensor.bytes.size(), shape, tensor.dtype);
  }
  return weight;
}

Shards::Shards(const fs::path& folder) : folder_(folder) {
  // In transformers' order, since an index may be left over from an earlier save.
  if (fs::exists(folder / kSingleFile) || !fs::exists(folder / kShardIndexFile)) {
    for (const std::string& name : open(kSingleFile).names()) file_of_[name] = kSingleFile;
    return;
  }
  const fs::path index_path = folder / kShardIndexFile;
  const nlohmann::json weight_map = read_large_json(index_path)["weight_map"];
  if (!weight_map.is_object() || !std::ranges::all_of(weight_map, &nlohmann::json::is_string)) {
    throw InputError("{}: expected a \"weight_map\" from tensors' names to files",
                     index_path.string());
  }
  for (const auto& entry : weight_map.items()) {
    const auto shard = entry.value().get<std::string>();
    if (open(shard).has(entry.key())) file_of_[entry.key()] = shard;
  }
}

const SafetensorsFile& Shards::open(const std::string& name) {
  const fs::path path = folder_ / name;
  if (!files_.contains(name) && !fs::is_regular_file(path)) {
    throw InputError("{}: this weights file is missing; download it, in safetensors format",
                     path.string());
  }
  return files_.try_emplace(name, path, "download it again").first->second;
}

const SafetensorsFile& Shards::file_of(const std::string& name) const {
  if (!has(name)) throw InputError("{}: the weights have no tensor {}", folder_.string(), name);
  return files_.at(file_of_.at(name));
}

std::string Shards::source_of(const std::string& name) const {
  return has(name) ? file_of(name).source() : folder_.string();
}

}  // namespace ropesearch
