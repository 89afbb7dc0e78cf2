#include "search/export/form.h"

#include "eval/model/gains_file.h"
#include "kernels/error.h"
#include "search/engines/faults.h"
#include "search/engines/length_keys.h"
#include "search/engines/temperature.h"
#include "search/results/config.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

// A form with its `rope_scaling`.
using Dict = std::pair<Form, Json>;

[[noreturn]] void refuse(const ExportRequest& request, const std::string& why) {
  throw InputError("{0} would not run what was scored: {1}. Search again with --engine {0}",
                   request.engine->name, why);
}

// Those of the closed forms that end where the scaling does, whether or not it is one of them.
std::vector<Dict> closed_dicts(const Source& source) {
  const Rotary& rotary = source.rotary;
  const auto original = static_cast<double>(rotary.original_length);
  std::vector<Dict> dicts;
  for (const double factor : {static_cast<double>(source.length) / original,
                              static_cast<double>(source.at_long.factors.back())}) {
    const auto typed = [&](const char* type) {
      return Json{{"type", type},
                  {"rope_type", type},
                  {"factor", factor},
                  {kOriginalLengthKey, rotary.original_length}};
    };
    dicts.emplace_back(Form::linear, typed("linear"));
    dicts.emplace_back(Form::yarn, typed("yarn"));
    dicts.emplace_back(Form::llama3, typed("llama3"))
        .second.update({{"low_freq_factor", 1.0}, {"high_freq_factor", 4.0}});
  }
  return dicts;
}

// Gemma 4's own type, which slows all the pairs that turn by one factor.
Dict proportional_dict(const Source& source) {
  const Scaling& at_long = source.at_long;
  return {Form::linear,
          {{"rope_type", "proportional"},
           {"factor", at_long.factors.front()},
           {kPartialKey,
            static_cast<double>(turning_pairs(at_long)) / static_cast<double>(source.rotary.pairs)},
           {kOriginalLengthKey, source.rotary.original_length}}};
}

// In the keys that the engine needs, and without those that it fails on.
Json yarn_for(const ExportRequest& request, const Source& source) {
  const Engine& engine = *request.engine;
  const RopeSettings& settings = source.model.rope_settings;
  YarnFit fit = as_yarn(request, source);
  if (const int64_t step = settings.temperature_step; step > 0) {
    // That length must stay. A beta counts turns within it, so the band stays where it is.
    const double share = static_cast<double>(step) / static_cast<double>(fit.original_length);
    fit.options.beta_fast *= share;
    fit.options.beta_slow *= share;
    fit.original_length = step;
  }
  Json dict = yarn_dict(fit, settings.latent);
  if (engine.support(source.model.model_type).needs.has("beta_fast"))
    dict.update({{"beta_fast", fit.options.beta_fast}, {"beta_slow", fit.options.beta_slow}});
  if (settings.dialect.has_sections && engine.rules.sections_refuse_mscale) dict.erase("mscale");
  return dict;
}

// The best first.
std::vector<Dict> dicts_for(const ExportRequest& request, const Source& source) {
  const Engine& engine = *request.engine;
  const std::string& family = source.model.model_type;
  const Scaling& at_long = source.at_long;
  const int64_t window = source.rotary.original_length;
  if (!frees_factors(engine.restriction(family))) {
    if (request.switching)
      throw InputError("--switching: {} takes only YaRN for {}, which has one list", engine.name,
                       family);
    return {{Form::yarn, yarn_for(request, source)}};
  }
  if (const int64_t step = source.model.rope_settings.temperature_step;
      request.switching && step != 0 && step != window) {
    throw InputError(
        "--switching: {} must keep its original length of {}, so its lists cannot switch at {}",
        family, step, window);
  }
  if (request.switching && source.length > window)
    return {{Form::portable, longrope_dict(source.at_short, at_long, window, source.length)}};
  const Dict one_length{Form::fixed, longrope_dict(at_long, at_long, source.length, source.length)};
  const bool has_still_pairs = turning_pairs(at_long) < source.rotary.pairs;
  std::vector<Dict> dicts;
  if (engine.takes_attention_factor(family)) {
    dicts = {one_length};
  } else {
    // It derives the attention factor from the two lengths.
    if (!engine.support(family).bare_longrope && !has_still_pairs) dicts = closed_dicts(source);
    dicts.push_back(one_length);
    dicts.emplace_back(Form::fixed, longrope_dict(at_long, at_long, window, source.length));
  }
  if (has_still_pairs && source.model.rope_settings.dialect.only_by_layer_type)
    dicts.push_back(proportional_dict(source));
  return dicts;
}

// For an engine that looks for the dict, with the base and the rotated share, under that name.
void move_to_parameters(Json& config) {
  if (!config.contains("rope_scaling")) return;
  Json dict = config["rope_scaling"];
  for (const char* key : {"rope_theta", kPartialKey}) {
    if (config.contains(key)) dict[key] = config[key];
  }
  config.erase("rope_scaling");
  config["rope_parameters"] = std::move(dict);
}

Json config_with(const Json& dict, const ExportRequest& request, const Source& source) {
  Json config =
      with_scaling(read_json(source.folder / kConfigFile), dict, source.rotary.base, source.length);
  set_lengths(config, source.length);
  const EngineSupport support = request.engine->support(source.model.model_type);
  Json& text = source.model.spelling.nested ? config["text_config"] : config;
  write_temperature(*request.engine, source.model.rope_settings, text);
  if (support.dicts == Dicts::rope_parameters_first) move_to_parameters(text);
  if (support.bare_longrope) {
    Json& bare = config["rope_scaling"] = Json::object();
    for (const char* key : {"type", "short_factor", "long_factor"}) bare[key] = dict.at(key);
  }
  if (!source.gains.empty()) {
    config[kFoldedGainsKey] = folded_gains(source.folder);
    config[kFoldedGainsKey].push_back(gains_checksum(source.gains));
  }
  return config;
}

}  // namespace

WrittenConfig exported_config(const ExportRequest& request, const Source& source,
                              const Notify& notify) {
  std::string why;
  for (const auto& [form, dict] : dicts_for(request, source)) {
    const Json config = config_with(dict, request, source);
    const auto [reading, findings] =
        diagnose(*request.engine, parse_architecture(config, "the exported config"));
    // A last resort's miss would hide why the vector failed.
    if (dict.at("rope_type") != name_of(RopeType::proportional))
      why = findings.faults.empty() ? "its factors would differ" : findings.faults.front();
    if (!findings.faults.empty() || !reading || !equivalent(reading->at_long, source.at_long))
      continue;
    for (const std::string& warning : findings.warnings) notify("Warning: " + warning);
    if (form == Form::portable) {
      notify(fmt::format(
          "Warning: the long factors apply {}. Where that changes within a request, as in a "
          "generation, a chunked prefill or a batch that crosses {} tokens, the answer is not what "
          "was scored",
          request.engine->long_factors_apply, source.rotary.original_length));
    }
    return {form, config};
  }
  refuse(request, why);
}

YarnFit as_yarn(const ExportRequest& request, const Source& source) {
  const Restriction restriction = request.engine->restriction(source.model.model_type);
  YarnFit fit = nearest_yarn(source.rotary, source.at_long, restriction, source.length);
  if (!equivalent(fit.scaling, source.at_long)) {
    refuse(request, fmt::format("for {} it takes only YaRN's parameters", source.model.model_type));
  }
  if (!equivalent(restricted(fit.scaling, restriction, source.rotary, 1), source.at_long)) {
    refuse(request, fmt::format("for {} it takes only YaRN's own attention factor",
                                source.model.model_type));
  }
  return fit;
}

}  // namespace ropesearch
