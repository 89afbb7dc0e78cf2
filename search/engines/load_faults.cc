#include "search/engines/load_faults.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "eval/model/text_config.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

// No engine can make a tensor of such a size with a point.
constexpr Words kSizes{
    "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads "
    "num_key_value_heads head_dim"};

std::string type_name(const Engine& engine, const RopeParameters& dict) {
  if (engine.prefers_type && dict.type) return *dict.type;
  return dict.rope_type.value_or(dict.type.value_or("default"));
}

// Engines differ on `deepseek_yarn`, and on `proportional` in a family that does not ship it.
bool has_rules(const RopeParameters& dict, const Architecture& model) try {
  if (dict.kind() == RopeType::proportional) return model.rope_settings.dialect.only_by_layer_type;
  return dict.rope_type.value_or(dict.type.value_or("")) != "deepseek_yarn";
} catch (const InputError&) {
  return false;
}

std::vector<std::string> find_bad_numbers(const Engine& engine, const Architecture& model) {
  std::vector<std::string> causes;
  for (const auto& [key, number] : model.spelling.numbers) {
    if (number.has_point && (kSizes.has(key) || (engine.checks_config && key == kLengthKey)))
      causes.push_back(fmt::format("{} must be written {:.0f}, with no point", key, number.value));
  }
  return causes;
}

std::vector<std::string> find_bad_keys(const Engine& engine, const Architecture& model,
                                       const RopeParameters& dict, const std::string& type) {
  const EngineSupport support = engine.support(model.model_type);
  const RotaryRules rules = engine.rules_for(model.model_type);
  const RopeSettings& settings = model.rope_settings;
  std::vector<std::string> causes;
  const auto need = [&](std::string_view key) {
    if (std::ranges::count(dict.keys, key) == 0)
      causes.push_back(fmt::format("it needs {} inside the {} dict", key, type));
  };
  for (const char* key : {"type", "rope_type", "factor", "beta_fast", "beta_slow"}) {
    if (support.needs.has(key)) need(key);
  }
  const bool from_factor =
      type == "longrope" && rules.lengths_override_factor && !settings.original_length;
  if (type == "yarn" || from_factor) need("factor");
  if (engine.needs_inner_length.has(type) && support.original_length != LengthPlace::top)
    need(kOriginalLengthKey);
  if (support.bare_longrope && dict.keys.size() != 3)
    causes.emplace_back("the dict must hold exactly type, short_factor and long_factor");
  if (support.most_keys > 0 && dict.keys.size() > support.most_keys)
    causes.emplace_back("the dict must hold exactly type and factor");
  if (type == "linear" && rules.needs_float_linear_factor && model.spelling.whole_factor)
    causes.emplace_back("the linear factor must be written with a point, as in 4.0");
  if (type == "yarn" && rules.sections_refuse_mscale && (dict.mscale || dict.mscale_all_dim) &&
      std::ranges::count(dict.keys, "mrope_section") > 0)
    causes.emplace_back("beside mrope_section, its YaRN takes no mscale");
  if (type == "longrope" && rules.longrope_needs_keys && model.size.borrowing_layers > 0)
    causes.emplace_back("its longrope fails in the layers that borrow keys");
  if (type == "longrope" && engine.checks_config && !model.spelling.allows_global_access &&
      find_family(model.model_type).keys.has("per_layer_config"))
    causes.push_back(fmt::format("longrope needs {} to be true", kGlobalAccessKey));
  // The config class itself needs it to check the lists, whichever engine then runs them.
  const bool for_lists = engine.checks_config && type == "longrope" &&
                         find_family(model.model_type).engines.transformers.needs_head_dim;
  const bool for_formula = support.needs_head_dim && !Words{"linear llama3"}.has(type);
  if ((for_lists || for_formula) && !model.states_head_dim)
    causes.emplace_back("this family needs head_dim written out to take a scaling");
  return causes;
}

std::vector<std::string> find_causes(const Engine& engine, const Architecture& model) {
  const EngineSupport support = engine.support(model.model_type);
  if (support.takes == Takes::no_model) return {"it has no model for the family"};
  if (support.only_as_text_config && model.rope_settings.dialect.has_sections &&
      !model.spelling.nested)
    return {"it has this model only as a text_config"};
  const RopeParameters dict = dict_for(engine, model);
  const std::string type = type_name(engine, dict);
  std::vector<std::string> causes = find_bad_numbers(engine, model);
  const bool inner_base = dict.rope_theta && !model.rope_settings.rope_scaling;
  if (support.needs_base && !states_base(model) && !inner_base)
    causes.emplace_back("it needs the base at the config's top level");
  if (engine.needs_type && model.spelling.empty_scaling)
    causes.emplace_back("rope_scaling is empty; write null");
  if (!reads_scaling(engine, model)) return causes;

  const Words types = support.types.text.empty() ? engine.types : support.types;
  if (!types.has(type) && !(support.types.text.empty() && engine.other_types.has(type))) {
    causes.push_back(fmt::format("it has no type {:.60} for the family, only {}", type,
                                 boost::replace_all_copy(std::string(types.text), " ", ", ")));
  } else if (type != "default") {
    std::ranges::move(find_bad_keys(engine, model, dict, type), std::back_inserter(causes));
  }
  return causes;
}

}  // namespace

void find_load_faults(const Engine& engine, const Architecture& model, Findings& findings) {
  if (engine.takes_gguf) return;  // It never sees the config.
  for (const std::string& cause : find_causes(engine, model)) {
    findings.faults.push_back(
        fmt::format("{} cannot load this {} config: {}", engine.name, model.model_type, cause));
  }
}

std::optional<std::string> unmodelled_type(const Engine& engine, const Architecture& model) {
  const RopeParameters dict = dict_for(kLiteral, model);
  if (has_rules(dict, model)) return std::nullopt;
  const EngineSupport support = engine.support(model.model_type);
  const std::string type = type_name(engine, dict);
  const bool loads = support.types.text.empty() && engine.other_types.has(type);
  return loads || support.takes == Takes::unknown ? std::optional(type) : std::nullopt;
}

}  // namespace ropesearch
