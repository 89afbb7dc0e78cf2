#include "eval/model/local_attention.h"

#include <charconv>
#include <set>

#include "kernels/error.h"

namespace ropesearch {
namespace {

using Heads = std::pair<int64_t, int64_t>;  // Those of keys, and their width.

// transformers saves the two published keys as a dict by layer.
Heads read_full_heads(const Fields& config, const ModelConfig& model) {
  const Heads local{model.attention.kv_heads, model.attention.head_dim};
  if (!config.has("per_layer_config")) {
    const bool own = config.flag("attention_k_eq_v", false);
    return {own ? config.count("num_global_key_value_heads", local.first) : local.first,
            config.count("global_head_dim", 512)};
  }
  const Fields by_layer = config.object("per_layer_config");
  std::vector<Heads> heads(model.layers, local);
  bool understood = true;
  for (const std::string& number : by_layer.keys()) {
    const Fields layer = by_layer.object(number);
    size_t index = heads.size();
    std::from_chars(number.data(), number.data() + number.size(), index);
    for (const std::string& key : layer.keys())
      understood = understood && Words{"num_key_value_heads head_dim"}.has(key);
    understood = understood && index < heads.size();
    if (!understood) break;
    heads[index] = {layer.count("num_key_value_heads", local.first),
                    layer.count("head_dim", local.second)};
  }
  for (int64_t i = 0; i < model.layers; ++i)
    understood = understood && heads[i] == (model.kinds[i].slides ? local : heads.back());
  if (understood) return heads.back();
  throw InputError("{}: expected only one head_dim and num_key_value_heads, for all full layers",
                   by_layer.source());
}

void share_keys(const Fields& config, ModelConfig& model) {
  const int64_t first = model.layers - config.count("num_kv_shared_layers", 0, 0);
  std::set<const SublayerKind*> wanted;
  for (int64_t i = model.layers; i-- > 0;) {
    LayerKind& kind = model.kinds[i];
    if (i >= first) {
      kind.sharing = KeySharing::borrows;
      kind.mlp_multiple = config.flag("use_double_wide_mlp", false) ? 2 : 1;
      wanted.insert(kind.mixer);
    } else if (wanted.erase(kind.mixer) > 0) {
      kind.sharing = KeySharing::lends;
    }
  }
  if (!wanted.empty())
    throw InputError("{}: num_kv_shared_layers leaves no earlier layer to share with",
                     config.source());
}

}  // namespace

void read_local_attention(const Fields& config, ModelConfig& model) {
  if (config.text("use_bidirectional_attention", "vision") != "vision")
    throw InputError("{}: use_bidirectional_attention is not implemented for text",
                     config.source());
  // transformers makes the last layer a full one, whatever the config says.
  model.kinds.back().slides = false;
  model.kinds.back().rotary = LayerRotary::scaled;
  for (LayerKind& kind : model.kinds) {
    if (kind.slides) kind.mixer = &kLocalAttention;
    kind.keys_as_values = !kind.slides && config.flag("attention_k_eq_v", false);
  }
  AttentionShape& full = model.attention;
  model.local_attention = full;
  std::tie(full.kv_heads, full.head_dim) = read_full_heads(config, model);
  if (full.heads % full.kv_heads != 0 || full.head_dim % 2 != 0 || full.head_dim > kMaxHeadDim ||
      full.head_dim < model.local_attention.head_dim) {
    throw InputError(
        "{}: the full layers have {} heads of keys, of width {}; expected a divisor of {}, and an "
        "even width from {} to {}",
        config.source(), full.kv_heads, full.head_dim, full.heads, model.local_attention.head_dim,
        kMaxHeadDim);
  }
  share_keys(config, model);
}

}  // namespace ropesearch
