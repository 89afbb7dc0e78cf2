#include "search/output/config.h"

#include <nlohmann/json.hpp>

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

Json with_scaling(Json config, const Json& dict, double base, int64_t length) {
  // Given both dicts, engines disagree on which one counts.
  config.erase("rope_parameters");
  config["max_position_embeddings"] = length;
  config["original_max_position_embeddings"] = dict.at("original_max_position_embeddings");
  config["rope_theta"] = base;
  config["rope_scaling"] = dict;
  return config;
}

}  // namespace ropesearch
