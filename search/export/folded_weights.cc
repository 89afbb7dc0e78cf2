#include "search/export/folded_weights.h"

#include <fcntl.h>

#include <boost/algorithm/string/case_conv.hpp>

#include "eval/io/descriptor.h"
#include "eval/model/folding.h"
#include "eval/model/stored_name.h"
#include "eval/pass/plan.h"
#include "kernels/convert.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

// By where each lies in the file.
using Changes = std::map<const std::byte*, std::pair<Weight, const TensorGains*>>;

// A shard may hold a tensor that the index gives to another, and vLLM reads both.
Changes changes_in(const SafetensorsFile& file, const std::vector<TensorGains>& tensors) {
  Changes changes;
  for (const TensorGains& tensor : tensors) {
    if (!file.has(tensor.name)) continue;
    const Weight weight = file.get(tensor.name, tensor.shape);
    changes[weight.data] = {weight, &tensor};
  }
  return changes;
}

void write_tensor(const Weight& weight, const TensorGains& gains, const Descriptor& out) {
  constexpr size_t kPieceBytes = 1 << 20;
  std::vector<float> values(weight.cols);
  std::string piece;
  for (int64_t row = 0; row < weight.rows; ++row) {
    convert(weight.row(row), weight.dtype, values.data(), Dtype::f32, weight.cols);
    gains.fold(row, values);
    const size_t at = piece.size();
    piece.resize(at + weight.cols * size_of(weight.dtype));
    convert(values.data(), Dtype::f32, piece.data() + at, weight.dtype, weight.cols);
    if (piece.size() < kPieceBytes && row + 1 < weight.rows) continue;
    out.write(piece);
    piece.clear();
  }
}

// No type or shape changes, so the header stands as it is.
void rewrite(std::string_view rest, const Changes& changes, const fs::path& path) {
  const Descriptor out(path, O_WRONLY | O_CREAT | O_EXCL);
  for (const auto& [data, change] : changes) {
    const auto& [weight, gains] = change;
    const int64_t before = reinterpret_cast<const char*>(data) - rest.data();
    if (before < 0) {
      throw InputError("{}: {} overlaps another tensor; download it again",
                       path.filename().string(), gains->name);
    }
    out.write(rest.substr(0, before));
    write_tensor(weight, *gains, out);
    rest.remove_prefix(before + weight.bytes());
  }
  out.write(rest);
  out.sync();
}

}  // namespace

bool names_weights(const std::string& name) {
  constexpr Words kExtensions{
      ".safetensors .bin .pt .pth .ckpt .gguf .h5 .msgpack .npz .onnx .onnx_data .ot .nemo"};
  // With either of these, vLLM or transformers looks for other weights.
  constexpr Words kGuides{"params.json adapter_config.json"};
  const std::string lower = boost::to_lower_copy(name);
  return kExtensions.has(fs::path(lower).extension().string()) || kGuides.has(lower) ||
         lower.ends_with(".index.json");
}

void write_folded_weights(const Source& source, const fs::path& out) {
  const ModelConfig config = read_config(source.folder);
  const Checkpoint checkpoint(source.folder);
  std::vector<TensorGains> tensors = tensor_gains(config, source.gains);
  for (TensorGains& tensor : tensors) tensor.name = stored_name(checkpoint, config, tensor.name);

  int64_t needed = 0;
  for (const auto& [name, file] : checkpoint.files()) {
    if (fs::path(name).has_parent_path()) {
      throw InputError("{}: the shard {} lies in another folder; move it beside the index",
                       (source.folder / kShardIndexFile).string(), name);
    }
    if (!changes_in(file, tensors).empty()) needed += std::ssize(file.bytes());
  }
  if (const uintmax_t free = fs::space(out).available; std::cmp_greater(needed, free)) {
    throw InputError("the folded weights take {}, and {} has {} free; give another --out",
                     format_bytes(needed), out.parent_path().string(),
                     format_bytes(static_cast<int64_t>(free)));
  }

  for (const auto& [name, file] : checkpoint.files()) {
    const Changes changes = changes_in(file, tensors);
    if (changes.empty()) {
      fs::create_symlink(fs::canonical(source.folder / name), out / name);
    } else {
      rewrite(file.bytes(), changes, out / name);
    }
  }
  if (checkpoint.is_indexed())
    write_atomically(out / kShardIndexFile, read_bytes(source.folder / kShardIndexFile));
}

}  // namespace ropesearch
