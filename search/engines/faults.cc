#include "search/engines/faults.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "kernels/error.h"
#include "search/engines/config_faults.h"
#include "search/engines/length_faults.h"
#include "search/engines/load_faults.h"

namespace ropesearch {
namespace {

void compare_readings(const Engine& engine, const Reading& meant, const Reading& real,
                      Findings& findings) {
  const auto fault = [&](const char* what, const auto& found, const auto& said) {
    findings.faults.push_back(
        fmt::format("{} will use {} {}, where the config says {}", engine.name, what, found, said));
  };
  const auto differ = [](float one, float other) { return !equivalent({{one}}, {{other}}); };
  if (real.base != meant.base) fault("the base", real.base, meant.base);
  if (real.type != meant.type) {
    fault("the type", name_of(real.type), name_of(meant.type));
    if (engine.takes_gguf && meant.type == RopeType::longrope) {
      findings.faults.back() +=
          ": its converter drops it in silence. Use `ropesearch export --engine llama.cpp`";
    }
    return;
  }
  if (real.original_length != meant.original_length) {
    fault("the original length", real.original_length, meant.original_length);
  } else if (real.type == RopeType::yarn &&
             !equivalent({real.at_long.factors}, {meant.at_long.factors})) {
    fault("YaRN's band without", fmt::format("{}", fmt::join(real.ignored_keys, ", ")),
          "otherwise");
  }
  if (real.type == RopeType::proportional &&
      differ(real.at_long.factors[0], meant.at_long.factors[0]))
    fault("the factor", real.at_long.factors[0], meant.at_long.factors[0]);
  if (differ(real.at_long.attention_factor, meant.at_long.attention_factor)) {
    fault("the attention factor", real.at_long.attention_factor, meant.at_long.attention_factor);
  }
  if (differ(real.at_long.softmax_factor, meant.at_long.softmax_factor))
    fault("the softmax factor", real.at_long.softmax_factor, meant.at_long.softmax_factor);
}

void find_longrope_faults(const Engine& engine, const Architecture& model, const Reading& reading,
                          Findings& findings) {
  const EngineSupport support = engine.support(model.model_type);
  const bool switches = reading.original_length < reading.length();
  const bool yarn_only = support.takes == Takes::yarn || support.takes == Takes::plain_yarn;
  const char* warning =
      support.longrope_warning != nullptr ? support.longrope_warning : engine.longrope_warning;
  if (support.code == RotaryCode::transformers_once) {
    if (!switches) return;
    findings.faults.push_back(fmt::format("{} never takes the long factors for {}; use YaRN",
                                          engine.name, model.model_type));
  } else if (yarn_only) {
    findings.faults.push_back(
        fmt::format("{} takes no factor vector for {}; use YaRN", engine.name, model.model_type));
  } else if (warning != nullptr && switches) {
    findings.warnings.push_back(fmt::format("{}; `export --static` avoids that", warning));
  }
}

void find_engine_faults(const Engine& engine, const Architecture& model, const Reading& reading,
                        Findings& findings) {
  auto& [faults, warnings] = findings;
  if (reading.type == RopeType::longrope) find_longrope_faults(engine, model, reading, findings);
  if (const auto fault = find_base_fault(engine, model, reading.base)) faults.push_back(*fault);
  if (reading.type != RopeType::dynamic) return;
  const Dynamic dynamic = engine.rules_for(model.model_type).dynamic;
  if (dynamic == Dynamic::never) {
    faults.push_back(fmt::format("{} does not scale {} under dynamic NTK; use YaRN", engine.name,
                                 model.model_type));
  } else if (dynamic == Dynamic::always) {
    warnings.push_back(fmt::format(
        "{} scales short inputs too under dynamic NTK, as much as the longest", engine.name));
  }
}

// All families that have them share this code, those without a row too.
void find_ignored_sections(const Engine& engine, const Architecture& model, const Reading& reading,
                           Findings& findings) {
  if (!engine.rules_for(model.model_type).sections_need_yarn || reading.type == RopeType::plain ||
      reading.type == RopeType::yarn ||
      std::ranges::count(dict_for(engine, model).keys, "mrope_section") == 0)
    return;
  findings.faults.push_back(fmt::format("{} ignores mrope_section under {}; YaRN keeps it",
                                        engine.name, name_of(reading.type)));
}

// What follows from the engine's rules for other families is only a doubt about an unknown one.
void add(const Engine& engine, const Architecture& model, Findings by_rules, Findings& findings) {
  const bool known = engine.support(model.model_type).takes != Takes::unknown;
  for (const std::string& fault : by_rules.faults) {
    (known ? findings.faults : findings.warnings)
        .push_back(known ? fault : "as for other families, " + fault);
  }
  std::ranges::move(by_rules.warnings, std::back_inserter(findings.warnings));
}

}  // namespace

Diagnosis diagnose(const Engine& engine, const Architecture& model) {
  Diagnosis diagnosis;
  Findings& findings = diagnosis.findings;
  find_config_faults(model, findings);
  if (const auto type = unmodelled_type(engine, model)) {
    findings.warnings.push_back(
        fmt::format("it is not known what {} does with the type {:.60}", engine.name, *type));
    return diagnosis;
  }
  const bool known = engine.support(model.model_type).takes != Takes::unknown;
  if (!model.not_known.rotary.empty() && (!known || model.rotary_width < 2)) {
    findings.warnings.push_back(fmt::format("the rotary embedding of {} is not known: {}",
                                            model.model_type, model.not_known.rotary));
    return diagnosis;
  }
  Findings by_rules;
  find_load_faults(engine, model, by_rules);
  try {
    const Reading& real = diagnosis.reading.emplace(read_as(engine, model));
    if (!known && (real.type != RopeType::plain || !find_family(model.model_type).runs)) {
      findings.warnings.push_back(
          fmt::format("it is not known whether {} runs a scaling for {}; this reading follows its "
                      "rules for other families",
                      engine.name, model.model_type));
    }
    compare_readings(engine, read_as(kLiteral, model), real, by_rules);
    find_engine_faults(engine, model, real, by_rules);
    find_ignored_sections(engine, model, real, findings);
    find_length_faults(engine, model, real, findings);
  } catch (const InputError& error) {
    findings.faults.emplace_back(error.what());
  }
  add(engine, model, std::move(by_rules), findings);
  return diagnosis;
}

std::optional<std::string> find_base_fault(const Engine& engine, const Architecture& model,
                                           double base) {
  const double local_base = model.rope_settings.local_base;
  if (!engine.support(model.model_type).one_base || local_base == base) return std::nullopt;
  return fmt::format("{} will use the base {} in the sliding layers, where transformers 5 uses {}",
                     engine.name, base, local_base);
}

}  // namespace ropesearch
