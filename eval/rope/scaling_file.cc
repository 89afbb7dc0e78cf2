#include "eval/rope/scaling_file.h"

#include <nlohmann/json.hpp>

#include "eval/io/nearest.h"
#include "eval/rope/ignored_keys.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr const char* kTextKey = "text_config";

bool has_dict(const Json& config) {
  return config.contains("rope_scaling") || config.contains("rope_parameters");
}

// The keys of a multimodal file's text model, with those beside it that it lacks.
Json flattened(const Json& whole, const std::string& source) {
  const Fields outer(whole, source);
  if (!outer.has(kTextKey)) return whole;
  const Fields inner = outer.object(kTextKey);
  const auto scales = [](const Fields& config) {
    return config.has("rope_scaling") || config.has("rope_parameters");
  };
  if (scales(outer) && (!scales(inner) || !outer.has("model_type"))) {
    throw InputError("{}: a scaling beside \"{}\" does nothing; move it inside", source, kTextKey);
  }
  Json config = whole[kTextKey];
  if (outer.has("model_type")) return config;
  for (const auto& [key, value] : whole.items()) {
    if (key != kTextKey) config.emplace(key, Json(value));
  }
  return config;
}

// A dict that stands alone becomes a config's. A length among its keys is the one to reach.
Json wrapped(Json dict, const RopeConfig& model) {
  Json config = Json::object();
  for (const char* key : {kLengthKey, kDualChunkKey}) {
    if (dict.contains(key)) config[key] = dict[key];
    dict.erase(key);
  }
  if (config.contains(kLengthKey)) dict.emplace(kOriginalLengthKey, model.rotary.original_length);
  config["rope_scaling"] = std::move(dict);
  return config;
}

void refuse_unknown_keys(const Fields& config) {
  for (const std::string& key : config.keys()) {
    if (std::ranges::count(rope_keys(), key) > 0) continue;
    throw InputError(
        R"({}: "{:.64}" is no rotary key of a config; the nearest is "{}". A whole config names )"
        R"(its "model_type")",
        config.source(), key, nearest(key, rope_keys()));
  }
}

}  // namespace

RopeSettings read_scaling_file(const fs::path& path, const RopeConfig& model) {
  const std::string source = path.string();
  const Json whole = read_json(path);
  Json json = flattened(whole, source);
  // Only a model's own config leaves keys to its family's defaults.
  const bool of_model = whole.contains("model_type");
  if (!of_model && !has_dict(json)) {
    if (json.contains("rope_type") || json.contains("type")) {
      json = wrapped(std::move(json), model);
    } else if (!json.contains("rope_theta") && !json.contains(kDualChunkKey)) {
      throw InputError("{}: \"rope_type\" is missing; expected a rope_scaling or a whole config",
                       source);
    }
  }
  const Fields config(json, source);
  if (!of_model) refuse_unknown_keys(config);
  const RopeDialect dialect{.partial_rotary_factor = model.partial_rotary_factor};
  RopeSettings settings = parse_rope_settings(config, of_model ? model.dialect : dialect);
  const ScalingRule rule = make_scaling_rule(settings, model);
  if (settings.partial_rotary_factor != model.partial_rotary_factor) {
    throw InputError("{}: {} is {}, but the model's is {}, and no scaling changes that", source,
                     kPartialKey, settings.partial_rotary_factor, model.partial_rotary_factor);
  }
  for (const auto& dict : {settings.rope_scaling, settings.rope_parameters}) {
    if (!dict) continue;
    const std::string ignored = find_ignored_key(*dict, rule, model.latent);
    if (!ignored.empty()) throw InputError("{}", ignored);
  }
  return settings;
}

}  // namespace ropesearch
