#include "search/export/folded_weights.h"

#include <fcntl.h>

#include "eval/io/descriptor.h"
#include "eval/model/stored_name.h"
#include "kernels/convert.h"
#include "kernels/error.h"
#include "search/export/folded_scales.h"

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

FoldedWeights::FoldedWeights(const Source& source) : checkpoint_(source.folder) {
  const ModelConfig config = read_config(source.folder);
  tensors_ = tensor_gains(config, source.gains);
  for (TensorGains& tensor : tensors_) {
    tensor.name = stored_name(checkpoint_, config, tensor.name);
    tensor = onto_scales(tensor, checkpoint_);
  }
}

bool FoldedWeights::changes(const fs::path& name) const {
  return std::ranges::any_of(checkpoint_.shards().files(), [&](const auto& file) {
    return fs::path(file.first).lexically_normal() == name &&
           !changes_in(file.second, tensors_).empty();
  });
}

void FoldedWeights::write(const fs::path& out) const {
  for (const auto& [name, file] : checkpoint_.shards().files()) {
    const Changes found = changes_in(file, tensors_);
    if (!found.empty()) rewrite(file.bytes(), found, out / name);
  }
}

}  // namespace ropesearch
