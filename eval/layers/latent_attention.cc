// DeepSeek's multi-head latent attention. A head is plain columns and then rotary ones, and all
// heads share one rotary key. Keys and values are expanded from the latent, as in a prefill.
#include <cmath>
#include <optional>

#include "eval/layers/indexer.h"

namespace ropesearch {
namespace {

enum Slot {
  kLatent = kMixerWeights,
  kSharedKey = kLatent + 2,
  kLatentQuery = kSharedKey + 2,
  kExpansion = kLatentQuery + 2,
};

// Whatever rms_norm_eps says.
constexpr float kLatentEpsilon = 1e-6F;

void read(const Fields& config, ModelConfig& model) {
  const int64_t heads = config.count("num_attention_heads");
  model.rotary_width = config.count("qk_rope_head_dim", 64);
  const int64_t dim = config.count("qk_nope_head_dim", 128) + model.rotary_width;
  model.attention = {.heads = heads,
                     .kv_heads = heads,
                     .head_dim = dim,
                     .scale = static_cast<float>(1 / std::sqrt(static_cast<double>(dim))),
                     .own_value_dim = config.count("v_head_dim", 128)};
  if (std::max(dim, model.attention.value_dim()) > kMaxHeadDim) {
    throw InputError("{}: a head is wider than the limit of {}", config.source(), kMaxHeadDim);
  }
  model.latent = {config.count("q_lora_rank", 0), config.count("kv_lora_rank")};
  if (model.family.keys.has("rope_interleave")) {
    model.family.adjacent_pairs = config.flag("rope_interleave", true);
  }
  if (model.family.keys.has("index_topk")) Indexer::read(config, model);
}

int64_t expanded_width(const ModelConfig& model) {
  const AttentionShape& shape = model.attention;
  return shape.heads * (shape.head_dim - model.rotary_width + shape.value_dim());
}

void gather(LayerTensors& layer) {
  const ModelConfig& model = layer.config;
  const auto [query_rank, kv_rank] = model.latent;
  if (query_rank > 0) {
    layer.projection(kLatentQuery, "self_attn.q_a_proj", query_rank, model.hidden, model.qkv_bias);
    layer[kQueryNorm] = layer.tensor("self_attn.q_a_layernorm.weight", {query_rank});
    layer.projection(kQuery, "self_attn.q_b_proj", model.query_width(), query_rank);
  } else {
    layer.projection(kQuery, "self_attn.q_proj", model.query_width(), model.hidden);
  }
  layer.projection(kLatent, "self_attn.kv_a_proj_with_mqa", kv_rank + model.rotary_width,
                   model.hidden, model.qkv_bias);
  layer.split(kLatent, {kv_rank, model.rotary_width});
  layer[kKeyNorm] = layer.tensor("self_attn.kv_a_layernorm.weight", {kv_rank});
  layer.projection(kExpansion, "self_attn.kv_b_proj", expanded_width(model), kv_rank);
  layer.projection(kOutput, "self_attn.o_proj", model.hidden,
                   model.attention.heads * model.attention.value_dim(), model.output_bias);
  if (model.indexer.kept > 0) Indexer::gather(layer);
}

class LatentAttention final : public Sublayer {
 public:
  LatentAttention(const ModelConfig& model, Room& room)
      : pairs_{model.attention.head_dim, model.attention.head_dim - model.rotary_width,
               model.family.adjacent_pairs},
        keys_(room.history(model.query_width())),
        values_(room.history(model.attention.heads * model.attention.value_dim())),
        latent_(room.operands(model.latent.kv_rank)),
        shared_key_(room.operands(model.rotary_width)),
        expanded_(room.operands(expanded_width(model))),
        latent_queries_(room.operands(model.latent.query_rank)),
        queries_(room.operands(model.query_width())),
        attended_(room.operands(values_.cols)) {
    if (model.indexer.kept > 0) indexer_.emplace(model, room);
  }

  void run(const LayerStep& step) const override {
    Backend& device = step.device;
    add_keys(step);
    if (indexer_) indexer_->add_keys(step);
    if (step.out.rows == 0) return;

    Matrix source = step.needed(step.in);
    if (latent_queries_.cols > 0) {
      device.linear(source, step.linear(kLatentQuery), step.like_out(latent_queries_));
      source = step.like_out(latent_queries_);
      device.normalise(source, {step.weights[kQueryNorm], {}, kLatentEpsilon}, source);
    }
    device.linear(source, step.linear(kQuery), step.like_out(queries_));
    device.rotate(step.at_out(step.rotary.table), pairs_, step.like_out(queries_));
    if (indexer_) indexer_->add_queries(step, source);

    AttentionShape shape = step.config.attention;
    shape.scale *= step.rotary.scaling.softmax_factor;
    const int64_t most = indexer_ ? Indexer::kRows : step.out.rows;
    for (int64_t row = 0; row < step.out.rows; row += most) {
      const int64_t count = std::min(most, step.out.rows - row);
      const int64_t seen = step.first_out() + row + count;
      device.attend(shape, indexer_ ? indexer_->choose(step, row, count) : KeyMask{},
                    queries_.slice(row, count), keys_.slice(0, seen), values_.slice(0, seen),
                    attended_.slice(row, count));
    }
    device.add_linear(step.like_out(attended_), step.linear(kOutput), step.out);
  }

 private:
  void add_keys(const LayerStep& step) const {
    Backend& device = step.device;
    const Matrix latent = step.like_in(latent_);
    const Matrix shared = step.like_in(shared_key_);
    const Matrix expanded = step.like_in(expanded_);
    device.linear(step.in, step.linear(kLatent), latent);
    device.normalise(latent, {step.weights[kKeyNorm], {}, kLatentEpsilon}, latent);
    device.linear(latent, step.linear(kExpansion), expanded);
    device.linear(step.in, step.linear(kSharedKey), shared);
    device.rotate(step.at_in(step.rotary.table), {shared.cols, 0, pairs_.adjacent}, shared);

    const int64_t heads = step.config.attention.heads;
    const int64_t plain = pairs_.first;
    const int64_t value = values_.cols / heads;
    const Matrix keys = step.at_in(keys_);
    device.copy_columns(heads, plain, {expanded, 0, plain + value}, {keys, 0, pairs_.head_dim});
    device.copy_columns(heads, shared.cols, {shared}, {keys, plain, pairs_.head_dim});
    device.copy_columns(heads, value, {expanded, plain, plain + value},
                        {step.at_in(values_), 0, value});
  }

  HeadPairs pairs_;
  Matrix keys_, values_, latent_, shared_key_, expanded_, latent_queries_, queries_, attended_;
  std::optional<Indexer> indexer_;
};

}  // namespace

const SublayerKind kLatentAttention{read, gather, make_sublayer<LatentAttention>};

}  // namespace ropesearch
