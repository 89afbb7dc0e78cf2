#include "search/output/config.h"

#include <nlohmann/json.hpp>

namespace ropesearch {

Json rope_scaling(const Winners& winners, const Extension& extension) {
  const Scaling& scaling = winners.exportable.scaling;
  return {{"type", "longrope"},
          {"rope_type", "longrope"},
          {"original_max_position_embeddings", extension.rotary.original_length},
          {"factor", extension.ratio()},
          {"short_factor", winners.short_scaling.factors},
          {"long_factor", scaling.factors},
          {"attention_factor", scaling.attention_factor},
          {"short_mscale", scaling.attention_factor},
          {"long_mscale", scaling.attention_factor}};
}

Json portable_config(Json config, const Json& rope_scaling, const Extension& extension) {
  // Given both dicts, engines disagree on which one counts.
  config.erase("rope_parameters");
  config["max_position_embeddings"] = extension.target_length;
  config["original_max_position_embeddings"] = extension.rotary.original_length;
  config["rope_theta"] = extension.rotary.base;
  config["rope_scaling"] = rope_scaling;
  return config;
}

}  // namespace ropesearch
