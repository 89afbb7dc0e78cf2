#include "search/export/folded_scales.h"

#include "kernels/error.h"

namespace ropesearch {
namespace {

[[noreturn]] void refuse(const QuantisedTensor& tensor, const char* cause) {
  throw InputError(
      "the head gains cannot be folded into {}: {}. Export them with the unquantised checkpoint as "
      "--model, and quantise the result; or leave out --gains, which changes only the config",
      tensor.scales_name, cause);
}

}  // namespace

TensorGains onto_scales(const TensorGains& gains, const Checkpoint& checkpoint) {
  const QuantisedTensor* tensor = checkpoint.quantised(gains.name, gains.shape);
  if (tensor == nullptr) return gains;
  const Quantisation& stored = tensor->stored;
  if (!dtype_of(stored.scales.code) || checkpoint.quantisation().power_of_two_scales)
    refuse(*tensor, "these scales have too few bits to hold a gain");

  const int64_t count = std::ssize(gains.gains);
  std::vector<std::optional<float>> blocks(
      ceil_div(count, gains.by_row ? stored.block_rows : stored.block_cols));
  for (int64_t i = 0; i < count; ++i) {
    std::optional<float>& own = blocks[gains.by_row ? stored.scale_row(i) : stored.scale_col(i)];
    if (own.value_or(gains.gains[i]) != gains.gains[i])
      refuse(*tensor, "one scale serves heads whose gains differ");
    own = gains.gains[i];
  }

  TensorGains changed{.name = tensor->scales_name,
                      .shape = tensor->scales_shape,
                      .by_row = gains.by_row != tensor->scales_transposed};
  for (const std::optional<float>& gain : blocks) changed.gains.push_back(gain.value_or(1));
  // A scale for each row, or one for all, may be stored as a vector.
  if (changed.shape.size() < 2) {
    const int64_t size = changed.shape.empty() ? 1 : changed.shape[0];
    if (!gains.by_row) changed.gains.assign(size, float{changed.gains[0]});
    changed.by_row = false;
  }
  return changed;
}

}  // namespace ropesearch
