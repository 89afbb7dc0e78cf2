#include "search/export/gguf_weights.h"

#include <cmath>

#include "eval/model/gguf_blocks.h"
#include "eval/model/model.h"
#include "eval/model/slots.h"
#include "kernels/convert.h"
#include "kernels/cpu/expand.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr int64_t kRows = 64;
// Rounding errs by 0.29 of a step. Quantisers that weigh their errors by importance need more.
constexpr double kMostSteps = 0.75;
// And they may shrink all of a head's values by this share of a step over their size.
constexpr double kShrinkage = 0.1;

// The converter moves no value of these.
constexpr std::pair<const char*, LayerWeight> kCompared[] = {
    {"attn_output", kOutput}, {"attn_v", kValue}, {"ffn_down", kDown}, {"attn_norm", kMixerNorm}};

std::vector<float> values_of(const Weight& weight) {
  if (!weight.quantised()) return floats_of(weight);
  std::vector<float> values(weight.elements());
  cpu::expand(weight, {0, weight.rows}, {0, weight.cols}, values.data(), weight.cols);
  return values;
}

// Over some values of the model, and those stored for them.
struct Sums {
  double count = 0, squares = 0, products = 0, errors = 0, steps = 0;

  void add(double value, double stored, double step) {
    count += 1;
    squares += value * value;
    products += value * stored;
    errors += (stored - value) * (stored - value);
    steps += step * step;
  }
  bool within_rounding() const {
    return errors <= kMostSteps * kMostSteps * steps + 1e-12 * squares;
  }
  // A head's gain is far under four bits' rounding, but it does not average out.
  bool unscaled() const {
    const double coarseness = std::sqrt(steps / squares);
    if (!(coarseness < 0.5)) return true;
    return std::abs(products / squares - 1) <=
           1e-6 + coarseness * (kShrinkage + 4 * kMostSteps / std::sqrt(count));
  }
};

// `head` is the number of columns that a gain would multiply, or zero.
bool same(std::vector<float> values, const std::vector<float>& stored, const BlockFormat& format,
          int64_t columns, int64_t head) {
  const int64_t count = std::ssize(values);
  if (format.dtype) {
    std::vector<std::byte> rounded(count * format.bytes);
    convert(values.data(), Dtype::f32, rounded.data(), *format.dtype, count);
    convert(rounded.data(), *format.dtype, values.data(), Dtype::f32, count);
  }
  Sums all;
  std::vector<Sums> heads(head > 0 ? ceil_div(columns, head) : 0);
  for (int64_t first = 0; first < count; first += format.values) {
    double step = 0;
    for (int64_t i = first; i < first + format.values && !format.dtype; ++i)
      step = std::max(step, std::ldexp(std::abs(double{values[i]}), 1 - format.bits));
    for (int64_t i = first; i < first + format.values; ++i) {
      all.add(values[i], stored[i], step);
      if (head > 0) heads[i % columns / head].add(values[i], stored[i], step);
    }
  }
  return all.within_rounding() && std::ranges::all_of(heads, &Sums::unscaled);
}

}  // namespace

void check_same_weights(const Gguf& gguf, const Source& source, const Notify& notify) {
  std::optional<Model> model;
  std::string why = "its types are not expanded here";
  try {
    model = load_model(source.folder);
  } catch (const InputError& error) {
    why = error.what();
  }
  bool compared = false;
  for (int64_t layer = 0; model && layer < model->config.layers; ++layer) {
    for (const auto& [name, its_slot] : kCompared) {
      const auto slot = its_slot;  // Clang 14 cannot capture a binding.
      const Gguf::Tensor* tensor = gguf.tensor(fmt::format("blk.{}.{}.weight", layer, name));
      const std::vector<Weight>& group = model->weights.layers[layer];
      if (tensor == nullptr || slot >= std::ssize(group) || group[slot].empty()) continue;
      Weight weight = group[slot];
      const bool fits = tensor->elements() == static_cast<double>(weight.elements());
      weight.rows = std::min(weight.rows, kRows);
      const std::vector<float> stored = gguf.values(*tensor, weight.elements());
      if (fits && stored.empty()) continue;
      std::vector<float> values = values_of(weight);
      const auto agrees = [&] {
        return same(values, stored, *find_block_format(tensor->type), weight.cols,
                    slot == kOutput ? weight.cols / model->config.attention.heads : 0);
      };
      compared = compared || slot != kMixerNorm;
      if (fits && agrees()) continue;
      // Gemma's norms are stored with the one that they add.
      for (float& value : values) value += 1;
      if (fits && slot == kMixerNorm && agrees()) continue;
      throw InputError(
          "{} is of other weights than {}: its {} differs by more than its type explains. Convert "
          "that folder, and give the result as --gguf",
          gguf.path().string(), source.folder.string(), tensor->name);
    }
  }
  if (compared) return;
  notify(fmt::format("Warning: it is not known that {} holds this model's weights: {}",
                     gguf.path().string(), why));
}

}  // namespace ropesearch
