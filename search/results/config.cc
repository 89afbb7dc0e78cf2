#include "search/results/config.h"

#include <boost/algorithm/string/replace.hpp>
#include <cmath>
#include <nlohmann/json.hpp>

#include "eval/model/text_config.h"

namespace ropesearch {
namespace {

// The inverse of yarn_attention_factor.
double mscale_for(double wanted, double factor) {
  return (wanted - 1) / (yarn_attention_factor(factor) - 1);
}

// With what the config's own dict holds besides a scaling.
Json with_own_keys(Json dict, const TextConfig& text) {
  const RopeSettings& rope = text.rope;
  for (const char* place : {"rope_parameters", "rope_scaling"}) {
    const Json own = text.json.value(place, Json());
    for (const char* key : {"mrope_section", "mrope_interleaved"}) {
      if (own.contains(key)) dict[key] = own[key];
    }
  }
  if (rope.temperature_step == 0) return dict;
  dict[kTemperatureKey] = rope.temperature_gain;
  // The lists would switch at another length than they were made for.
  if (dict.at(kOriginalLengthKey) != rope.temperature_step && dict.contains("long_factor"))
    dict["short_factor"] = dict["long_factor"];
  dict[kOriginalLengthKey] = rope.temperature_step;
  return dict;
}

// Stands before a word that is to lose its quotes.
constexpr std::string_view kBare = "ropesearch:bare:";

void name_non_finite(Json& value) {
  if (value.is_structured()) {
    for (Json& item : value) name_non_finite(item);
  } else if (value.is_number_float() && !std::isfinite(value.get<double>())) {
    const double number = value;
    value = std::string(kBare) + (number > 0 ? "Infinity" : number < 0 ? "-Infinity" : "NaN");
  }
}

}  // namespace

Json longrope_dict(const Scaling& at_short, const Scaling& at_long, int64_t original_length,
                   int64_t length) {
  Json dict = {{"type", "longrope"},
               {"rope_type", "longrope"},
               {"original_max_position_embeddings", original_length},
               {"factor", static_cast<double>(length) / static_cast<double>(original_length)},
               {"short_factor", at_short.factors},
               {"long_factor", at_long.factors},
               {"attention_factor", at_long.attention_factor},
               {"short_mscale", at_long.attention_factor},
               {"long_mscale", at_long.attention_factor}};
  if (at_long.softmax_factor != 1) {
    // With the attention factor written out, `factor` means nothing else. At 1 it could not work.
    if (length <= original_length) dict["factor"] = 2.0;
    dict["mscale_all_dim"] = mscale_for(std::sqrt(double{at_long.softmax_factor}), dict["factor"]);
  }
  return dict;
}

Json yarn_dict(const YarnFit& fit, bool latent) {
  const double attention = fit.scaling.attention_factor;
  Json dict = {{"type", "yarn"},
               {"rope_type", "yarn"},
               {"original_max_position_embeddings", fit.original_length},
               {"factor", fit.factor},
               {"attention_factor", attention}};
  const YarnOptions usual;
  if (fit.options.beta_fast != usual.beta_fast || fit.options.beta_slow != usual.beta_slow) {
    dict["beta_fast"] = fit.options.beta_fast;
    dict["beta_slow"] = fit.options.beta_slow;
  }
  if (!fit.options.truncate) dict["truncate"] = false;
  if (fit.scaling.softmax_factor == 1) {
    const double usual_attention = yarn_attention_factor(fit.factor);
    // SGLang's DeepSeek models would multiply the two.
    if (!latent) dict["attn_factor"] = attention / usual_attention;
    if (fit.factor > 1 && fit.scaling.attention_factor != static_cast<float>(usual_attention))
      dict["mscale"] = mscale_for(attention, fit.factor);
  } else {
    const double root = std::sqrt(double{fit.scaling.softmax_factor});
    dict["mscale"] = mscale_for(attention * root, fit.factor);
    dict["mscale_all_dim"] = mscale_for(root, fit.factor);
    // vLLM takes exactly 1 to mean that there is no softmax factor. The two mscales imply it.
    if (attention == 1) dict.erase("attention_factor");
  }
  return dict;
}

Json with_scaling(Json whole, const Json& scaling, double base, int64_t length) {
  const TextConfig text = read_text_config(whole, "config.json");
  const Json dict = with_own_keys(scaling, text);
  const RopeSettings& rope = text.rope;
  const RopeDialect& dialect = rope.dialect;
  Json& config = whole.value("text_config", Json()).is_object() ? whole["text_config"] : whole;
  // Given both dicts, engines disagree on which one counts. What only this one held moves up.
  config.erase("rope_parameters");
  config.erase(kDualChunkKey);
  if (text.family->engines.transformers.needs_head_dim) config["head_dim"] = text.head_dim();
  if (rope.partial_rotary_factor != 1 || dialect.partial_rotary_factor != 1)
    config["partial_rotary_factor"] = rope.partial_rotary_factor;
  if (dialect.local_base_key != nullptr) config[dialect.local_base_key] = rope.local_base;
  if (dialect.neox_keys) {
    config["rotary_emb_base"] = base;
    config["rotary_pct"] = rope.partial_rotary_factor;
  }
  if (dialect.only_by_layer_type) config[kGlobalAccessKey] = true;
  config[kLengthKey] = length;
  config[kOriginalLengthKey] = dict.at(kOriginalLengthKey);
  config["rope_theta"] = base;
  config["rope_scaling"] = dict;
  // With no key of its own, the sliding layers' base can only be said by layer type.
  if (dialect.only_by_layer_type ||
      (dialect.local_base_key == nullptr && rope.local_base != dialect.local_base)) {
    config.erase("rope_scaling");
    config["rope_parameters"] = {
        {"full_attention", dict},
        {"sliding_attention", {{"rope_type", "default"}, {"rope_theta", rope.local_base}}}};
    config["rope_parameters"]["full_attention"]["rope_theta"] = base;
  }
  return whole;
}

std::string config_text(Json config) {
  name_non_finite(config);
  std::string text = json_text(config);
  for (const char* word : {"Infinity", "-Infinity", "NaN"})
    boost::replace_all(text, fmt::format("\"{}{}\"", kBare, word), word);
  return text;
}

}  // namespace ropesearch
