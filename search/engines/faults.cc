#include "search/engines/faults.h"

#include <fmt/ranges.h>

#include "kernels/error.h"

namespace ropesearch {
namespace {

// Keys that contradict each other, in any engine.
void find_conflicts(const RopeSettings& settings, Findings& findings) {
  const RopeParameters dict = dict_for(kLiteral, settings);
  const auto compare = [&](const char* what, const auto& one, const auto& other) {
    if (!one || !other || one == other) return;
    findings.faults.push_back(
        fmt::format("{} conflict: {:.60} and {:.60}; engines choose differently", what,
                    fmt::to_string(*one), fmt::to_string(*other)));
  };
  if (settings.rope_scaling && settings.rope_parameters && settings.malformed.empty()) {
    findings.faults.emplace_back(
        "rope_scaling and rope_parameters are both present, and engines disagree on which counts; "
        "keep one");
  }
  compare("type and rope_type", dict.type, dict.rope_type);
  compare("the two rope_theta", settings.rope_theta, dict.rope_theta);
  compare("the two original_max_position_embeddings", settings.original_length,
          dict.original_length);
  compare("attention_factor and long_mscale", dict.attention_factor, dict.long_mscale);
  if (dict.start_tokens.value_or(0) != 0) {
    findings.faults.emplace_back(
        "no engine reads start_tokens; export the run's exportable winner");
  }
}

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
  if (differ(real.at_long.attention_factor, meant.at_long.attention_factor)) {
    fault("the attention factor", real.at_long.attention_factor, meant.at_long.attention_factor);
  }
  if (real.max_length > meant.max_length && meant.original_length < meant.max_length) {
    fault("the length", real.max_length, meant.max_length);
  }
}

void find_longrope_faults(const Engine& engine, const Architecture& model, const Reading& reading,
                          Findings& findings) {
  auto& [faults, warnings] = findings;
  const EngineSupport support = engine.support(model.model_type);
  const RopeParameters dict = dict_for(engine, model.rope_settings);
  if (support.takes == Takes::yarn || support.takes == Takes::plain_yarn) {
    faults.push_back(
        fmt::format("{} takes no factor vector for {}; use YaRN", engine.name, model.model_type));
  }
  if (support.bare_longrope && dict.keys.size() != 3) {
    faults.push_back(fmt::format("{} in {} takes exactly type, short_factor and long_factor",
                                 model.model_type, engine.name));
  }
  if (engine.needs_inner_length && support.original_length != LengthPlace::top &&
      !dict.original_length) {
    faults.push_back(
        fmt::format("{} needs {} inside rope_scaling", engine.name, kOriginalLengthKey));
  }
  const char* warning =
      support.longrope_warning != nullptr ? support.longrope_warning : engine.longrope_warning;
  if (warning != nullptr && reading.original_length < reading.max_length)
    warnings.push_back(fmt::format("{}; `export --static` avoids that", warning));
}

void find_engine_faults(const Engine& engine, const Architecture& model, const Reading& reading,
                        Findings& findings) {
  auto& [faults, warnings] = findings;
  const EngineSupport support = engine.support(model.model_type);
  const bool scaled = reading.type != RopeType::plain;
  if (support.takes == Takes::unknown && (scaled || model.estimated)) {
    warnings.push_back(
        fmt::format("it is not known whether {} runs a scaling for {}; this reading follows its "
                    "rules for other families",
                    engine.name, model.model_type));
  }
  if (reading.type == RopeType::longrope) find_longrope_faults(engine, model, reading, findings);
  if (support.needs_head_dim && scaled && !model.states_head_dim)
    faults.emplace_back("this family needs head_dim written out to take a scaling");
  if (const auto fault = find_base_fault(engine, model, reading.base)) faults.push_back(*fault);
  if (model.rope_settings.dual_chunks && !engine.has_dual_chunks) {
    warnings.push_back(fmt::format("{} ignores {}, and runs ordinary attention at every length",
                                   engine.name, kDualChunkKey));
  }
  if (reading.type == RopeType::yarn && reading.max_length == reading.original_length &&
      reading.at_long.factors.back() > 1) {
    warnings.push_back(fmt::format(
        "YaRN's factor applies, but {} is still the original {}; raise it to use the longer window",
        kLengthKey, reading.max_length));
  }
}

}  // namespace

Diagnosis diagnose(const Engine& engine, const Architecture& model) {
  Diagnosis diagnosis;
  Findings& findings = diagnosis.findings;
  find_conflicts(model.rope_settings, findings);
  try {
    const Reading meant = read_as(kLiteral, model);
    const Reading& real = diagnosis.reading.emplace(read_as(engine, model));
    compare_readings(engine, meant, real, findings);
    find_engine_faults(engine, model, real, findings);
  } catch (const InputError& error) {
    findings.faults.emplace_back(error.what());
  }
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
