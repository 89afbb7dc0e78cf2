#include "search/output/config.h"

#include <nlohmann/json.hpp>

#include "eval/model/text_config.h"

namespace ropesearch {

Json longrope_dict(const Scaling& at_short, const Scaling& at_long, int64_t original_length,
                   int64_t length) {
  return {{"type", "longrope"},
          {"rope_type", "longrope"},
          {"original_max_position_embeddings", original_length},
          {"factor", static_cast<double>(length) / static_cast<double>(original_length)},
          {"short_factor", at_short.factors},
          {"long_factor", at_long.factors},
          {"attention_factor", at_long.attention_factor},
          {"short_mscale", at_long.attention_factor},
          {"long_mscale", at_long.attention_factor}};
}

Json with_scaling(Json whole, const Json& dict, double base, int64_t length) {
  const Json read = text_config(whole, "config.json");
  Json& config = whole.value("text_config", Json()).is_object() ? whole["text_config"] : whole;
  // Given both dicts, engines disagree on which one counts. What only this one held moves up.
  config.erase("rope_parameters");
  if (read.value("partial_rotary_factor", Json(1)) != 1 || read["model_type"] == "gpt_neox")
    config["partial_rotary_factor"] = read["partial_rotary_factor"];
  if (read.contains("rope_local_base_freq"))
    config["rope_local_base_freq"] = read["rope_local_base_freq"];
  if (read["model_type"] == "gpt_neox") {
    config["rotary_emb_base"] = base;
    config["rotary_pct"] = read["partial_rotary_factor"];
  }
  config["max_position_embeddings"] = length;
  config["original_max_position_embeddings"] = dict.at("original_max_position_embeddings");
  config["rope_theta"] = base;
  config["rope_scaling"] = dict;
  return whole;
}

}  // namespace ropesearch
