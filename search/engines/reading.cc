// The settings are cut down to those that mean, to transformers' rules, what they mean to the
// engine.
#include "search/engines/reading.h"

#include <algorithm>

#include "search/engines/lengths.h"

namespace ropesearch {
namespace {

// The type that runs in place of the one that is named, in silence. For llama.cpp, it is the
// converter that writes nothing.
RopeType type_that_runs(const Engine& engine, const Architecture& model, RopeParameters dict) {
  const EngineSupport support = engine.support(model.model_type);
  if (engine.prefers_type && dict.type) dict.rope_type = dict.type;
  if (support.ignores_type_key && model.rope_settings.rope_scaling) dict.type.reset();
  const RopeType named = dict.kind();
  // Which pairs turn is the model's shape, and no scaling.
  if (named == RopeType::proportional) return named;
  const bool converted = named == RopeType::longrope ? support.converts_longrope
                         : named == RopeType::llama3
                             ? support.takes != Takes::yarn && support.takes != Takes::plain_yarn
                             : named != RopeType::dynamic;
  const bool dropped = !reads_scaling(engine, model) || (engine.takes_gguf && !converted);
  if (dropped || named == RopeType::plain) return RopeType::plain;
  return support.code == RotaryCode::own_yarn ? RopeType::yarn : named;
}

bool reads(const Engine& engine, const Architecture& model, RopeType type, std::string_view key) {
  const RopeSettings& settings = model.rope_settings;
  const RotaryRules rules = engine.rules_for(model.model_type);
  if (key == "rope_theta") return engine.reads_inner_base || !settings.rope_scaling;
  if (Words{"type rope_type original_max_position_embeddings"}.has(key)) return true;
  if (key.starts_with("mrope_")) {
    return (settings.dialect.has_sections || !find_family(model.model_type).runs) &&
           (!rules.sections_need_yarn || type == RopeType::plain || type == RopeType::yarn);
  }
  if (type == RopeType::proportional)
    return key == "factor" && reads_scaling(engine, model) && !engine.takes_gguf;
  if (settings.latent && Words{"factor mscale_all_dim"}.has(key)) return true;
  if (key == "truncate" && rules.misses_truncate_by_layer_type && settings.dialect.by_layer_type())
    return false;
  if (type == RopeType::longrope)
    return Words{"short_factor long_factor"}.has(key) || rules.longrope_keys.has(key);
  if (type == RopeType::llama3) return Words{"factor low_freq_factor high_freq_factor"}.has(key);
  return (key == "factor" && type != RopeType::plain) ||
         (type == RopeType::yarn && rules.yarn_keys_for(settings.latent).has(key));
}

bool reads_only_parameters(const Engine& engine, const Architecture& model) {
  return engine.support(model.model_type).dicts == Dicts::rope_parameters_first &&
         !engine.falls_back_to_scaling;
}

// For a dict that holds none.
std::optional<double> outer_base(const Engine& engine, const Architecture& model) {
  const EngineSupport support = engine.support(model.model_type);
  const RopeSettings& settings = model.rope_settings;
  if (states_base(model) && !reads_only_parameters(engine, model)) return settings.rope_theta;
  if (support.base > 0) return support.base;
  const bool hides_parameters = support.dicts.value_or(engine.dicts) == Dicts::rope_scaling_only;
  if (settings.rope_theta && !hides_parameters) return settings.rope_theta;
  return settings.dialect.base > 0 ? settings.dialect.base : kDefaultBase;
}

std::optional<int64_t> original_length(const RotaryRules& rules, const EngineSupport& support,
                                       const RopeSettings& settings, const RopeParameters& dict) {
  const RopeType type = dict.kind();
  if (!has_original_length(type)) return dict.original_length;
  const LengthPlace place = support.original_length.value_or(
      type == RopeType::longrope ? rules.longrope_length : rules.yarn_length);
  if (place != LengthPlace::inner && settings.original_length) return settings.original_length;
  if (place != LengthPlace::top && dict.original_length) return dict.original_length;
  const int64_t otherwise = type == RopeType::longrope ? rules.longrope_length_otherwise
                            : type == RopeType::yarn   ? rules.yarn_length_otherwise
                                                       : rules.llama3_length_otherwise;
  return otherwise > 0 ? std::optional(otherwise) : std::nullopt;
}

// Gives `attention_factor` the value of whichever key the engine takes it from.
void settle_attention_factor(const RotaryRules& rules, const RopeSettings& settings,
                             RopeParameters& dict) {
  if (dict.kind() == RopeType::longrope) {
    if (rules.lengths_override_factor && settings.original_length && !dict.mscale_all_dim)
      dict.factor.reset();
    if (!dict.attention_factor) dict.attention_factor = dict.long_mscale;
  }
  if (dict.kind() != RopeType::yarn || dict.attention_factor) return;
  const auto of = [&](double mscale) {
    return yarn_attention_factor(dict.factor.value_or(1), mscale);
  };
  if (rules.mscale_is_all_dim && settings.latent && dict.mscale_all_dim.value_or(0) != 0)
    dict.mscale = dict.mscale_all_dim;
  const bool alone =
      rules.takes_mscale_alone || (settings.latent && !rules.latent_yarn_keys.text.empty());
  const bool both = dict.mscale.value_or(0) != 0 && dict.mscale_all_dim.value_or(0) != 0;
  if (dict.factor && (both || alone)) {
    dict.attention_factor = dict.attn_factor.value_or(1) * of(dict.mscale.value_or(1)) /
                            of(dict.mscale_all_dim.value_or(0));
  } else if (dict.attn_factor) {
    dict.attention_factor = *dict.attn_factor * of(1);
  }
}

// The lengths at which transformers' rule gives what the engine runs on short and on long inputs.
std::pair<int64_t, int64_t> effective_lengths(const Engine& engine, const Architecture& model,
                                              const Reading& reading, const RopeParameters& dict) {
  const RotaryRules rules = engine.rules_for(model.model_type);
  const auto both = [](int64_t length) { return std::pair(length, length); };
  if (reading.type == RopeType::dynamic && rules.dynamic == Dynamic::never) return both(1);
  if (reading.type == RopeType::dynamic && rules.dynamic == Dynamic::always)
    return both(times(*model.rope_settings.max_positions, *dict.factor));
  if (reading.type == RopeType::longrope) {
    if (rules.only_long_factors) return both(reading.original_length + 1);
    if (engine.support(model.model_type).code == RotaryCode::transformers_once) return both(1);
    if (!engine.has_short_factors) return both(reading.length());
  }
  return {1, reading.length()};
}

}  // namespace

const Engine kLiteral{
    .rules = {.longrope_keys = {"attention_factor factor long_mscale short_mscale"},
              .yarn_keys = {"beta_fast beta_slow mscale mscale_all_dim attention_factor "
                            "attn_factor truncate"}},
    .has_short_factors = true};

bool reads_scaling(const Engine& engine, const Architecture& model) {
  const EngineSupport support = engine.support(model.model_type);
  return support.takes != Takes::nothing && (model.spelling.nested || !support.only_as_text_config);
}

bool states_base(const Architecture& model) {
  const auto& stated = model.spelling.numbers;
  return stated.contains("rope_theta") || stated.contains("rotary_emb_base");
}

RopeParameters dict_for(const Engine& engine, const Architecture& model) {
  const RopeSettings& settings = model.rope_settings;
  const Dicts dicts = engine.support(model.model_type).dicts.value_or(engine.dicts);
  const bool parameters_count = dicts == Dicts::rope_parameters_first
                                    ? settings.rope_parameters || !engine.falls_back_to_scaling
                                    : dicts == Dicts::rope_scaling_first && !settings.rope_scaling;
  return (parameters_count ? settings.rope_parameters : settings.rope_scaling)
      .value_or(RopeParameters{.source = settings.source});
}

Reading read_as(const Engine& engine, const Architecture& model) {
  const EngineSupport support = engine.support(model.model_type);
  const RotaryRules rules = engine.rules_for(model.model_type);
  const RopeSettings& settings = model.rope_settings;
  const RopeParameters given = dict_for(engine, model);
  Reading reading{.type = type_that_runs(engine, model, given)};

  RopeParameters dict = given;
  dict.rope_type = name_of(reading.type);
  const auto ignores = [&](std::string_view key) {
    return !reads(engine, model, reading.type, key);
  };
  std::ranges::copy_if(given.keys, std::back_inserter(reading.ignored_keys), ignores);
  RopeParameters::fields(dict, [&](std::string_view key, auto& value) {
    if (ignores(key)) value.reset();
  });
  if (support.code == RotaryCode::own_yarn && !dict.factor) dict.factor = 1;
  if (rules.has_llama3_band) {
    dict.low_freq_factor = dict.low_freq_factor.value_or(1);
    dict.high_freq_factor = dict.high_freq_factor.value_or(4);
  }
  dict.original_length = original_length(rules, support, settings, dict);
  const bool short_mscale_counts = dict.short_mscale && !dict.attention_factor;
  settle_attention_factor(rules, settings, dict);

  const RopeConfig rope = make_rope_config({.source = settings.source,
                                            .malformed = settings.malformed,
                                            .rope_scaling = dict,
                                            .rope_theta = outer_base(engine, model),
                                            .max_positions = settings.max_positions,
                                            .latent = settings.latent},
                                           model.rotary_width);
  reading.base = rope.rotary.base;
  reading.original_length = dict.original_length.value_or(rope.max_positions);
  reading.max_length = longest_accepted(engine, model, given);
  if (const auto reach = reach_of(model, given); reach && *reach < reading.max_length)
    reading.reach = reach;

  const auto at = [&](int64_t length) {
    Scaling scaling = rope.scaling(length);
    if (length <= reading.original_length && short_mscale_counts)
      scaling.attention_factor = static_cast<float>(*dict.short_mscale);
    if (support.no_softmax_factor ||
        (rules.attention_factor_of_1_drops_softmax && given.attention_factor == 1.0))
      scaling.softmax_factor = 1;
    return scaling;
  };
  const auto [short_length, long_length] = effective_lengths(engine, model, reading, dict);
  reading.at_short = at(short_length);
  reading.at_long = at(long_length);
  return reading;
}

}  // namespace ropesearch
