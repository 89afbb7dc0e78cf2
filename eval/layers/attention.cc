// Softmax attention over grouped heads: in full, in a window or in chunks.
#include <cmath>

#include "eval/layers/dual_chunk.h"
#include "eval/model/text_config.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

void read(const Fields& config, ModelConfig& model) {
  AttentionShape& shape = model.attention;
  shape.heads = config.count("num_attention_heads");
  shape.kv_heads = config.count("num_key_value_heads", shape.heads);
  shape.head_dim = config.count("head_dim", model.hidden / shape.heads);
  if (shape.heads % shape.kv_heads != 0) {
    throw InputError("{}: num_attention_heads ({}) is not a multiple of num_key_value_heads ({})",
                     config.source(), shape.heads, shape.kv_heads);
  }
  if (shape.head_dim % 2 != 0 || shape.head_dim < 2 || shape.head_dim > kMaxHeadDim) {
    throw InputError("{}: head_dim is {}; expected an even number from 2 to {}", config.source(),
                     shape.head_dim, kMaxHeadDim);
  }
  Family& family = model.family;
  model.chunked = family.keys.has("attention_chunk_size");
  if (config.flag("use_sliding_window", false) || !family.keys.has("use_sliding_window")) {
    shape.window = config.count(model.chunked ? "attention_chunk_size" : "sliding_window", 0, 0);
  }
  const double divisor =
      config.positive("query_pre_attn_scalar", static_cast<double>(shape.head_dim));
  shape.scale = static_cast<float>(1 / std::sqrt(divisor));
  shape.cap = read_cap(config, "attn_logit_softcapping");
  model.rotary_width = rotary_width(config, shape.head_dim);
  if (family.keys.has("use_qk_norm") && !config.flag("use_qk_norm", false)) {
    family.qk_norm = QkNorm::none;
  }
  if (config.flag("attn_temperature_tuning", false)) {
    model.temperature = {static_cast<float>(config.number("attn_scale", 0.1)),
                         config.count("floor_scale", 8192)};
  }
}

void gather(LayerTensors& layer) {
  const ModelConfig& model = layer.config;
  const Family& family = model.family;
  const int64_t queries = model.query_width();
  const int64_t keys = model.kv_width();
  const bool neox = family.layout == TensorLayout::gpt_neox;
  if (family.layout == TensorLayout::llama) {
    layer.projection(kQuery, "self_attn.q_proj", (family.gated_attention ? 2 : 1) * queries,
                     model.hidden, model.qkv_bias);
    layer.projection(kKey, "self_attn.k_proj", keys, model.hidden, model.qkv_bias);
    layer.projection(kValue, "self_attn.v_proj", keys, model.hidden, model.qkv_bias);
  } else {
    layer.projection(kQuery, neox ? "attention.query_key_value" : "self_attn.qkv_proj",
                     queries + 2 * keys, model.hidden, model.qkv_bias);
    if (neox) layer.regroup(kQuery, model.attention.heads, 3);
    layer.split(kQuery, {queries, keys, keys});
  }
  layer.projection(kOutput, neox ? "attention.dense" : "self_attn.o_proj", model.hidden, queries,
                   model.output_bias);

  const int64_t dim = model.attention.head_dim;
  if (family.qk_norm == QkNorm::after_rotation) {
    layer[kQueryNorm] = layer[kKeyNorm] = layer.zeros(dim);
  } else if (family.qk_norm != QkNorm::none) {
    const bool each = family.qk_norm == QkNorm::each_head;
    layer[kQueryNorm] = layer.tensor("self_attn.q_norm.weight", {each ? dim : queries});
    layer[kKeyNorm] = layer.tensor("self_attn.k_norm.weight", {each ? dim : keys});
  }
}

class Attention final : public Sublayer {
 public:
  Attention(const ModelConfig& model, Room& room)
      : pairs_{model.attention.head_dim, 0, model.family.adjacent_pairs},
        keys_(room.history(model.kv_width())),
        values_(room.history(model.kv_width())),
        queries_(room.operands(model.query_width())),
        attended_(room.operands(model.query_width())),
        with_gates_(room.operands(model.family.gated_attention ? 2 * model.query_width() : 0)),
        temperatures_(room.floats(model.temperature.gain != 0 ? 1 : 0)),
        dual_chunks_(model, room) {}

  void run(const LayerStep& step) const override {
    Backend& device = step.device;
    const ModelConfig& model = step.config;
    device.linear(step.in, step.linear(kKey), step.at_in(keys_));
    device.linear(step.in, step.linear(kValue), step.at_in(values_));
    normalise(step, kKeyNorm, step.at_in(keys_));
    rotate(step, step.first, step.at_in(keys_));
    if (step.out.rows == 0) return;

    const Matrix queries = step.like_out(queries_);
    const bool gated = model.family.gated_attention;
    device.linear(step.needed(step.in), step.linear(kQuery),
                  gated ? step.like_out(with_gates_) : queries);
    if (gated) take_half(step, 0, queries);
    normalise(step, kQueryNorm, queries);

    AttentionShape shape = model.attention;
    KeyMask mask;
    if (!step.kind().slides) shape.window = 0;
    if (model.chunked) mask.chunk = std::exchange(shape.window, 0);
    if (step.kind().rotary == LayerRotary::scaled) {
      shape.scale *= step.rotary.scaling.softmax_factor;
      if (step.rotary.scaling.dual_chunks.size > 0) mask = dual_chunks_.mask(step, pairs_, queries);
    }
    rotate(step, step.first_out(), queries);
    if (step.kind().rotary == LayerRotary::none && temperatures_.cols > 0) warm(step, queries);

    const Matrix attended = step.like_out(attended_);
    device.attend(shape, mask, queries, step.so_far(keys_), step.so_far(values_), attended);
    if (gated) {
      take_half(step, 1, queries);
      device.multiply(queries, Activation::sigmoid, attended);
    }
    device.add_linear(attended, step.linear(kOutput), step.out);
  }

 private:
  static void normalise(const LayerStep& step, LayerWeight slot, Matrix x) {
    const QkNorm norm = step.config.family.qk_norm;
    if (norm == QkNorm::none || norm == QkNorm::after_rotation) return;
    step.device.normalise(x, step.config.norm(step.weights[slot]), x);
  }

  void rotate(const LayerStep& step, int64_t first, Matrix x) const {
    const LayerRotary rotary = step.kind().rotary;
    if (rotary == LayerRotary::none) return;
    const Matrix table = rotary == LayerRotary::local ? step.rotary.local_table : step.rotary.table;
    step.device.rotate(table.slice(first, x.rows), pairs_, x);
    if (step.config.family.qk_norm == QkNorm::after_rotation) {
      step.device.normalise(x, {step.weights[kKeyNorm], {}, step.config.norm_epsilon, 1}, x);
    }
  }

  // Each head's outputs are its query and then its gate.
  void take_half(const LayerStep& step, int64_t half, Matrix to) const {
    const int64_t dim = pairs_.head_dim;
    step.device.copy_columns(to.cols / dim, dim, {step.like_out(with_gates_), half * dim, 2 * dim},
                             {to, 0, dim});
  }

  void warm(const LayerStep& step, Matrix queries) const {
    const TemperatureShape& shape = step.config.temperature;
    std::vector<float> factors(round_up(queries.rows, kBlockRows));
    for (int64_t row = 0; row < std::ssize(factors); ++row) {
      const int64_t steps = (step.first_out() + row + 1) / shape.step;
      factors[row] = 1 + shape.gain * std::log1p(static_cast<float>(steps));
    }
    step.device.write(factors, temperatures_.slice(0, std::ssize(factors)));
    step.device.multiply(step.like_out(temperatures_), Activation::identity, queries);
  }

  HeadPairs pairs_;
  Matrix keys_, values_, queries_, attended_, with_gates_, temperatures_;
  DualChunkQueries dual_chunks_;
};

}  // namespace

const SublayerKind kSoftmaxAttention{read, gather, make_sublayer<Attention>};

}  // namespace ropesearch
