#include "eval/model/folding.h"

#include <fmt/format.h>

#include <algorithm>

namespace ropesearch {
namespace {

// Each head's gain `width` times, followed by `gap` ones.
std::vector<float> spread(std::span<const float> gains, int64_t width, int64_t gap = 0) {
  std::vector<float> all;
  for (const float gain : gains) {
    all.insert(all.end(), width, gain);
    all.insert(all.end(), gap, 1.0F);
  }
  return all;
}

std::vector<TensorGains> projection(const std::string& name, const std::vector<float>& gains,
                                    int64_t inputs, bool bias) {
  std::vector<TensorGains> tensors = {{name + ".weight", {std::ssize(gains), inputs}, gains, true}};
  if (bias) tensors.push_back({name + ".bias", {std::ssize(gains)}, gains});
  return tensors;
}

std::vector<TensorGains> on_queries(const ModelConfig& config, int64_t dim,
                                    std::span<const float> gains) {
  const Family& family = config.family;
  if (family.attention == &kLatentAttention) {
    const int64_t rank = config.latent.query_rank;
    return projection(rank > 0 ? "q_b_proj" : "q_proj", spread(gains, dim),
                      rank > 0 ? rank : config.hidden, false);
  }
  if (family.qk_norm == QkNorm::each_head || family.qk_norm == QkNorm::all_heads) {
    const std::vector<float> all =
        spread(family.qk_norm == QkNorm::each_head ? gains.first(1) : gains, dim);
    return {{"q_norm.weight", {std::ssize(all)}, all, false, family.gain_offset}};
  }
  // A head's query lies before its key and value in GPT-NeoX, and before its gate if it has one.
  if (family.layout == TensorLayout::gpt_neox)
    return projection("query_key_value", spread(gains, dim, 2 * dim), config.hidden,
                      config.qkv_bias);
  std::vector<float> all = spread(gains, dim, family.gated_attention ? dim : 0);
  const bool fused = family.layout == TensorLayout::phi3;
  if (fused) all.insert(all.end(), 2 * config.kv_width(), 1.0F);
  return projection(fused ? "qkv_proj" : "q_proj", all, config.hidden, config.qkv_bias);
}

}  // namespace

void TensorGains::fold(int64_t row, std::span<float> values) const {
  for (size_t column = 0; column < values.size(); ++column) {
    const double gain = gains[by_row ? row : column];
    if (gain != 1)
      values[column] = static_cast<float>((double{offset} + values[column]) * gain - offset);
  }
}

std::vector<TensorGains> tensor_gains(const ModelConfig& config, const HeadGains& gains) {
  const int64_t heads = config.attention.heads;
  const bool neox = config.family.layout == TensorLayout::gpt_neox;
  std::vector<TensorGains> changed;
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const AttentionShape& shape = config.heads_of(config.kinds[layer].mixer);
    std::vector<TensorGains> tensors =
        on_queries(config, shape.head_dim, std::span(gains.query).subspan(layer * heads, heads));
    const std::vector<float> columns =
        spread(std::span(gains.output).subspan(layer * heads, heads), shape.value_dim());
    const std::string output = config.family.names.output;
    tensors.push_back({output.substr(output.find('.') + 1) + ".weight",
                       {config.hidden, std::ssize(columns)},
                       columns});
    for (TensorGains& tensor : tensors) {
      if (std::ranges::count(tensor.gains, 1.0F) == std::ssize(tensor.gains)) continue;
      tensor.name = neox ? fmt::format("gpt_neox.layers.{}.attention.{}", layer, tensor.name)
                         : fmt::format("model.layers.{}.self_attn.{}", layer, tensor.name);
      changed.push_back(std::move(tensor));
    }
  }
  return changed;
}

}  // namespace ropesearch
