#include "eval/model/config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "eval/io/obstacles.h"
#include "eval/model/layer_kinds.h"
#include "eval/model/quantisation_config.h"
#include "eval/model/text_config.h"
#include "eval/model/trained_length.h"
#include "eval/model/unimplemented.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

Activation read_activation(const Fields& config, const Family& family) {
  if (family.experts == ExpertStyle::gpt_oss) return Activation::clamped;
  const char* key = family.activation_key;
  const std::string name = config.text(key, "silu");
  if (Words{"silu swish"}.has(name)) return Activation::silu;
  if (name == "gelu") return family.gelu_means_tanh ? Activation::tanh_gelu : Activation::gelu;
  if (Words{"gelu_pytorch_tanh gelu_new gelu_fast"}.has(name)) return Activation::tanh_gelu;
  throw InputError("{}: {} is \"{}\"; expected SiLU or a form of GELU", config.source(), key, name);
}

std::string type_of(const Json& config) {
  const bool named = config.contains("model_type") && config["model_type"].is_string();
  return named ? config["model_type"].get<std::string>() : "";
}

ModelConfig read_text_model(const TextConfig& text) {
  Obstacles obstacles;
  for (const std::string& cause : find_unimplemented(text)) obstacles.add(cause);
  ModelConfig model;
  obstacles.attempt([&] { model = read_shape(text); });
  obstacles.attempt([&] { model.activation = read_activation(text.fields(), *text.family); });
  obstacles.attempt([&] {
    // Without a shape, only the type can be judged.
    text.rope.parameters().kind();
    if (model.rotary_width == 0) return;
    model.rope = with_trained_length(make_rope_config(text.rope, model.rotary_width),
                                     find_trained_length(text));
  });
  obstacles.refuse();
  return model;
}

}  // namespace

void RecurrentShape::check(const std::string& source) const {
  if (key_dim > kMaxRecurrentKeyDim || value_dim > kMaxHeadDim) {
    throw InputError(
        "{}: linear attention has keys of {} and values of {} a head, past the limits of {} and "
        "{}",
        source, key_dim, value_dim, kMaxRecurrentKeyDim, kMaxHeadDim);
  }
}

ModelConfig read_shape(const TextConfig& text) {
  const Fields config = text.fields();
  const Family& family = *text.family;
  const auto has = [&](const Bias& bias) {
    return bias.key == nullptr ? bias.otherwise : config.flag(bias.key, bias.otherwise);
  };
  const auto gain = [&](const char* key) {
    return family.keys.has(key) ? static_cast<float>(config.positive(key, 1)) : 1;
  };
  ModelConfig model{
      .family = family,
      .vocabulary = config.count("vocab_size"),
      .hidden = config.count("hidden_size"),
      .layers = config.count("num_hidden_layers"),
      .norm_epsilon =
          static_cast<float>(config.positive(family.epsilon_key, family.layer_norm ? 1e-5 : 1e-6)),
      .logit_cap = read_cap(config, "final_logit_softcapping"),
      .embedding_gain = family.scaled_embedding
                            ? std::sqrt(static_cast<float>(config.count("hidden_size")))
                            : gain("embedding_multiplier"),
      .logit_gain = gain("logit_scale") / gain("logits_scaling"),
      .parallel_residual = family.always_parallel || config.flag("use_parallel_residual", false),
      .tied_embeddings = config.flag("tie_word_embeddings", false),
      .qkv_bias = has(family.qkv_bias),
      .output_bias = has(family.output_bias),
      .mlp_bias = has(family.mlp_bias),
      .local_base = text.rope.local_base};
  if (model.layers > kMaxLayers) {
    throw InputError("{}: {} layers are past the limit of {}", config.source(), model.layers,
                     kMaxLayers);
  }
  family.attention->read(config, model);
  model.kinds = read_layer_kinds(config, model);
  for (LayerKind& kind : model.kinds)
    kind.mixer_gains.branch = kind.feed_forward_gains.branch = gain("residual_multiplier");
  if (family.keys.has("per_layer_config")) {
    kLocalAttention.read(config, model);
    kLayerEmbedding.read(config, model);
  }
  if (text.rope.temperature_step > 0) {
    model.temperature = {static_cast<float>(text.rope.temperature_gain), text.rope.temperature_step,
                         0, LayerRotary::scaled};
  }
  // Unless the kind of attention has a key for it.
  if (model.rotary_width == 0)
    model.rotary_width = text.rope.rotary_width(model.attention.head_dim);
  if (model.rotary_width < 2 || model.rotary_width % 2 != 0) {
    throw InputError("{}: the rotary width is {}; expected an even number from 2 on",
                     config.source(), model.rotary_width);
  }
  if (std::ranges::none_of(model.kinds, &LayerKind::slides)) model.attention.window = 0;
  if (family.linear_attention != nullptr) family.linear_attention->read(config, model);
  kMlp.read(config, model);
  if (family.experts == ExpertStyle::gemma4) {
    kMlpBesideExperts.read(config, model);
  } else if (family.experts != ExpertStyle::none) {
    kExperts.read(config, model);
  }
  return model;
}

float read_cap(const Fields& config, const char* key) {
  return config.has(key) ? static_cast<float>(config.positive(key)) : 0;
}

bool is_supported_architecture(const Json& json) {
  const bool nested = json.contains("text_config") && !json["text_config"].is_null();
  return nested == (find_wrapper(type_of(json)) != nullptr) &&
         find_family(type_of(nested ? json["text_config"] : json)).runs;
}

ModelConfig parse_config(const Json& json, const std::string& source) {
  const Fields whole(json, source);
  const std::string type = whole.text("model_type");
  const Wrapper* wrapper = whole.has("text_config") ? find_wrapper(type) : nullptr;
  Obstacles obstacles;
  obstacles.attempt([&] { parse_quantisation(json, source); });
  if (!is_supported_architecture(json)) {
    obstacles.add(fmt::format(
        "{}: unknown architecture: model_type is \"{}\"; expected one of {}, alone or as the "
        "text_config of one of: {}",
        source, wrapper != nullptr ? type_of(json["text_config"]) : type, family_names(),
        wrapper_names()));
    obstacles.refuse();
  }
  ModelConfig model;
  obstacles.attempt([&] { model = read_text_model(read_text_config(json, source)); });
  obstacles.refuse();
  model.multimodal = wrapper != nullptr;
  return model;
}

ModelConfig read_config(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  return parse_config(read_json(path), path.string());
}

}  // namespace ropesearch
