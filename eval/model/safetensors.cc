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
std::string_view header_of(std::string_view file, const std::string& name) {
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
    throw InputError("{}: cut short inside its header; download it again", name);
  }
  return file.substr(kLengthBytes, length);
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& folder) : folder_(folder) {
  const fs::path single = folder / "model.safetensors";
  const fs::path index_path = folder / "model.safetensors.index.json";
  // In transformers' order, since an index may be left over from an earlier save.
  if (fs::exists(single) || !fs::exists(index_path)) {
    tensors_ = map_file(single);
    return;
  }
  const nlohmann::json weight_map = read_large_json(index_path)["weight_map"];
  if (!weight_map.is_object() || !std::ranges::all_of(weight_map, &nlohmann::json::is_string)) {
    throw InputError("{}: expected a \"weight_map\" from tensors' names to files",
                     index_path.string());
  }
  std::map<std::string, Tensors> shards;
  for (const auto& entry : weight_map.items()) {
    const auto shard = entry.value().get<std::string>();
    if (!shards.contains(shard)) shards[shard] = map_file(folder / shard);
    const auto found = shards[shard].find(entry.key());
    if (found != shards[shard].end()) tensors_.insert(*found);
  }
}

Checkpoint::Tensors Checkpoint::map_file(const fs::path& path) {
  const std::string name = path.string();
  if (!fs::is_regular_file(path)) {
    throw InputError("{}: this weights file is missing; download it, in safetensors format", name);
  }
  const size_t size = fs::file_size(path);
  if (size < kLengthBytes) {
    throw InputError("{}: cut short at {} bytes; download it again", name, size);
  }
  const auto* start = static_cast<char*>(mappings_.emplace_back(map_read_only(path, size)).get());
  const std::string_view text = header_of({start, size}, name);
  const char* data = start + kLengthBytes + text.size();
  const int64_t available = start + size - data;

  check_json(text, name);
  const auto header = nlohmann::json::parse(text);  // Unordered: linear in the number of tensors.
  if (!header.is_object()) throw InputError("{}: its header is not a JSON object", name);
  Tensors tensors;
  for (const auto& entry : header.items()) {
    if (entry.key() == "__metadata__") continue;
    const Json json = entry.value();
    const Fields fields(json, name + ": " + entry.key());
    const std::vector<int64_t> offsets = fields.indices("data_offsets", INT64_MAX);
    if (offsets.size() != 2 || offsets[0] > offsets[1]) {
      throw InputError("{}: data_offsets is {}; expected [begin, end]", fields.source(), offsets);
    }
    if (offsets[1] > available) {
      throw InputError("{}: the file is cut short, with {} of {} bytes of data; download it again",
                       fields.source(), available, offsets[1]);
    }
    tensors[entry.key()] = {
        fields.source(), fields.text("dtype"), fields.indices("shape", INT32_MAX),
        reinterpret_cast<const std::byte*>(data + offsets[0]), offsets[1] - offsets[0]};
  }
  return tensors;
}

Weight Checkpoint::get(const std::string& name, const std::vector<int64_t>& shape) const {
  if (!has(name)) throw InputError("{}: the weights have no tensor {}", folder_.string(), name);
  const Tensor& tensor = tensors_.at(name);
  static const std::map<std::string, Dtype> kDtypes = {
      {"F32", Dtype::f32}, {"BF16", Dtype::bf16}, {"F16", Dtype::f16}};
  if (!kDtypes.contains(tensor.dtype)) {
    throw InputError("{}: its dtype is {}; expected BF16, F16 or F32", tensor.source, tensor.dtype);
  }
  if (tensor.shape != shape) {
    throw InputError("{}: its shape is {}, but config.json implies {}", tensor.source, tensor.shape,
                     shape);
  }
  const Weight weight = shaped(tensor.data, kDtypes.at(tensor.dtype), shape);
  const int64_t elements = tensor.bytes / size_of(weight.dtype);
  if (elements / weight.cols != weight.rows || elements % weight.cols != 0) {
    throw InputError("{}: {} bytes do not hold the shape {} in {}", tensor.source, tensor.bytes,
                     shape, tensor.dtype);
  }
  return weight;
}

}  // namespace ropesearch
