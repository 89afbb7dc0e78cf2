// The settings are cut down to those that mean, to transformers' rules, what they mean to the
// engine.
#include "search/engines/reading.h"

#include <algorithm>
#include <cmath>

namespace ropesearch {
namespace {

// In silence. For llama.cpp, it is the converter that writes nothing.
bool drops(const Engine& engine, const EngineSupport& support, RopeType type) {
  if (!engine.takes_gguf) return support.takes == Takes::nothing;
  return type == RopeType::dynamic || (type == RopeType::longrope && !support.converts_longrope);
}

bool reads(const Engine& engine, RopeType type, bool latent, std::string_view key) {
  if (Words{"type rope_type rope_theta original_max_position_embeddings"}.has(key)) return true;
  if (latent && Words{"factor mscale_all_dim"}.has(key)) return true;
  if (type == RopeType::longrope)
    return Words{"short_factor long_factor"}.has(key) || engine.longrope_keys.has(key);
  if (type == RopeType::llama3) return Words{"factor low_freq_factor high_freq_factor"}.has(key);
  return (key == "factor" && type != RopeType::plain) ||
         (type == RopeType::yarn && engine.yarn_keys_for(latent).has(key));
}

std::optional<int64_t> original_length(const Engine& engine, const EngineSupport& support,
                                       const RopeSettings& settings, const RopeParameters& dict) {
  const RopeType type = dict.kind();
  if (type != RopeType::longrope && type != RopeType::yarn && type != RopeType::llama3)
    return dict.original_length;
  const LengthPlace place = support.original_length.value_or(
      type == RopeType::longrope ? engine.longrope_length : engine.yarn_length);
  if (place != LengthPlace::inner && settings.original_length) return settings.original_length;
  if (place != LengthPlace::top && dict.original_length) return dict.original_length;
  if (type != RopeType::longrope || engine.longrope_length_otherwise == 0) return std::nullopt;
  return engine.longrope_length_otherwise;
}

// Gives `attention_factor` the value of whichever key the engine takes it from.
void settle_attention_factor(const Engine& engine, const RopeSettings& settings,
                             RopeParameters& dict) {
  if (dict.kind() == RopeType::longrope) {
    if (engine.lengths_override_factor && settings.original_length && !dict.mscale_all_dim)
      dict.factor.reset();
    if (!dict.attention_factor) dict.attention_factor = dict.long_mscale;
  }
  if (dict.kind() != RopeType::yarn || dict.attention_factor) return;
  const auto of = [&](double mscale) {
    return yarn_attention_factor(dict.factor.value_or(1), mscale);
  };
  const bool alone =
      engine.takes_mscale_alone || (settings.latent && !engine.latent_yarn_keys.text.empty());
  const bool both = dict.mscale.value_or(0) != 0 && dict.mscale_all_dim.value_or(0) != 0;
  if (dict.factor && (both || alone)) {
    dict.attention_factor = dict.attn_factor.value_or(1) * of(dict.mscale.value_or(1)) /
                            of(dict.mscale_all_dim.value_or(0));
  } else if (dict.attn_factor) {
    dict.attention_factor = *dict.attn_factor * of(1);
  }
}

int64_t max_length(const Engine& engine, const RopeParameters& given, RopeType type,
                   int64_t stated) {
  const bool lengthens = engine.factor_lengthens == FactorLengthens::without_inner_length
                             ? !given.original_length && type != RopeType::llama3
                             : engine.factor_lengthens == FactorLengthens::linear_and_dynamic &&
                                   (type == RopeType::linear || type == RopeType::dynamic);
  const double factor = lengthens && type != RopeType::plain ? given.factor.value_or(1) : 1;
  return std::llround(std::min<double>(static_cast<double>(stated) * factor, INT32_MAX));
}

}  // namespace

const Engine kLiteral{
    .longrope_keys = {"attention_factor factor long_mscale short_mscale"},
    .yarn_keys =
        {"beta_fast beta_slow mscale mscale_all_dim attention_factor attn_factor truncate"},
    .has_short_factors = true};

RopeParameters dict_for(const Engine& engine, const RopeSettings& settings) {
  const bool parameters_count =
      engine.dicts == Dicts::rope_parameters_first
          ? settings.rope_parameters.has_value()
          : engine.dicts == Dicts::rope_scaling_first && !settings.rope_scaling;
  return (parameters_count ? settings.rope_parameters : settings.rope_scaling)
      .value_or(RopeParameters{.source = settings.source});
}

Reading read_as(const Engine& engine, const Architecture& model) {
  const EngineSupport support = engine.support(model.model_type);
  const RopeSettings& settings = model.rope_settings;
  const RopeParameters given = dict_for(engine, settings);
  RopeParameters dict = given;
  if (engine.prefers_type && dict.type) dict.rope_type = dict.type;
  if (drops(engine, support, dict.kind())) dict.rope_type = name_of(RopeType::plain);

  Reading reading{.type = dict.kind()};
  const auto ignores = [&](std::string_view key) {
    if (key == "truncate" && engine.misses_truncate_by_layer_type &&
        settings.dialect.by_layer_type())
      return true;
    return !reads(engine, reading.type, settings.latent, key);
  };
  std::ranges::copy_if(given.keys, std::back_inserter(reading.ignored_keys), ignores);
  RopeParameters::fields(dict, [&](std::string_view key, auto& value) {
    if (ignores(key)) value.reset();
  });
  dict.original_length = original_length(engine, support, settings, dict);
  settle_attention_factor(engine, settings, dict);

  const RopeConfig rope = make_rope_config({.source = settings.source,
                                            .malformed = settings.malformed,
                                            .rope_scaling = dict,
                                            .rope_theta = settings.rope_theta,
                                            .max_positions = settings.max_positions,
                                            .latent = settings.latent},
                                           model.rotary_width);
  reading.base = rope.rotary.base;
  reading.original_length = dict.original_length.value_or(rope.max_positions);
  reading.max_length = max_length(engine, given, reading.type, rope.max_positions);
  reading.at_long = rope.scaling(reading.max_length);
  const bool switches = engine.has_short_factors || reading.type != RopeType::longrope;
  reading.at_short = switches ? rope.scaling(1) : reading.at_long;
  if (engine.has_short_factors && dict.short_mscale && !given.attention_factor)
    reading.at_short.attention_factor = static_cast<float>(*dict.short_mscale);
  return reading;
}

}  // namespace ropesearch
