#include "eval/model/layer_kinds.h"

#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr std::string_view kFull = "full_attention";
constexpr std::string_view kLinear = "linear_attention";

// Despite the key's name, a 1 switches the rotary embedding on.
std::vector<int64_t> read_rotating(const Fields& config, const ModelConfig& model) {
  std::vector<int64_t> rotates;
  if (config.has("no_rope_layers")) rotates = config.indices("no_rope_layers", 2);
  if (rotates.empty()) {
    const int64_t interval = model.family.keys.has("no_rope_layers")
                                 ? config.count("no_rope_layer_interval")
                                 : INT32_MAX;
    for (int64_t n = 1; n <= model.layers; ++n) rotates.push_back(n % interval == 0 ? 0 : 1);
  }
  if (std::ssize(rotates) < model.layers) {
    throw InputError("{}: expected one entry of \"no_rope_layers\" for each of the {} layers",
                     config.source(), model.layers);
  }
  return rotates;
}

// Empty if the config has none.
std::vector<std::string> read_types(const Fields& config, const ModelConfig& model) {
  if (!config.has("layer_types")) return {};
  const Family& family = model.family;
  std::vector<std::string> types = config.texts("layer_types");
  if (std::ssize(types) != model.layers) {
    throw InputError("{}: expected one entry of \"layer_types\" for each of the {} layers",
                     config.source(), model.layers);
  }
  for (const std::string& type : types) {
    const bool windowed = family.keys.has("layer_types") &&
                          type == (model.chunked ? "chunked_attention" : "sliding_attention");
    const bool indexed = Words{"indexed_attention deepseek_sparse_attention"}.has(type);
    if (type == kFull || (type == kLinear && family.linear_attention != nullptr) ||
        (indexed && model.indexer.kept > 0) || (windowed && model.attention.window > 0))
      continue;
    throw InputError("{}: \"layer_types\" has \"{:.40}\", {} {}", config.source(), type,
                     windowed ? "but no window is switched on for" : "which is not implemented for",
                     family.model_type);
  }
  return types;
}

bool slides_by_rule(const Fields& config, Sliding rule, int64_t layer, bool rotates) {
  switch (rule) {
    case Sliding::from_max_window_layers:
      return layer >= config.count("max_window_layers", {}, 0);
    case Sliding::alternate_below_max_window_layers:
      return layer % 2 == 0 && layer < config.count("max_window_layers", {}, 0);
    case Sliding::all_but_each_nth:
      return (layer + 1) % config.count("sliding_window_pattern") != 0;
    case Sliding::those_without_rope:
      return !rotates;
    case Sliding::those_with_rope:
      return rotates;
    default:
      return rule == Sliding::all;
  }
}

bool is_linear_by_rule(const Fields& config, const Family& family, int64_t layer) {
  if (family.linear_attention == &kLightning) return layer % 2 == 1;
  return family.linear_attention != nullptr &&
         (layer + 1) % config.count("full_attention_interval") != 0;
}

}  // namespace

std::vector<LayerKind> read_layer_kinds(const Fields& config, const ModelConfig& model) {
  const Family& family = model.family;
  const std::vector<int64_t> rotates = read_rotating(config, model);
  const std::vector<std::string> types = read_types(config, model);
  std::vector<LayerKind> kinds(model.layers, {.mixer = family.attention});
  for (int64_t layer = 0; layer < model.layers; ++layer) {
    LayerKind& kind = kinds[layer];
    if (types.empty() ? is_linear_by_rule(config, family, layer) : types[layer] == kLinear) {
      kind = {.mixer = family.linear_attention, .rotary = LayerRotary::none};
      continue;
    }
    const bool listed = !types.empty() && family.keys.has("layer_types");
    kind.slides = model.attention.window > 0 &&
                  (listed ? types[layer] != kFull
                          : slides_by_rule(config, family.sliding, layer, rotates[layer] == 1));
    if (rotates[layer] == 0) kind.rotary = LayerRotary::none;
    if (kind.slides && model.local_base > 0) kind.rotary = LayerRotary::local;
  }
  return kinds;
}

}  // namespace ropesearch
