#include "search/engines/config_faults.h"

#include <algorithm>

#include "eval/model/family.h"

namespace ropesearch {
namespace {

void find_conflicts(const RopeSettings& settings, const RopeParameters& dict, Findings& findings) {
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
  // transformers saves an old name beside the one that replaced it.
  const bool renamed = (dict.type == "su" && dict.rope_type == "longrope") ||
                       (dict.type == "mrope" && dict.rope_type == "default");
  if (!renamed) compare("type and rope_type", dict.type, dict.rope_type);
  compare("the two rope_theta", settings.rope_theta, dict.rope_theta);
  compare("the two original_max_position_embeddings", settings.original_length,
          dict.original_length);
  compare("attention_factor and long_mscale", dict.attention_factor, dict.long_mscale);
  if (dict.start_tokens.value_or(0) != 0) {
    findings.faults.emplace_back(
        "no engine reads start_tokens; export the run's exportable winner");
  }
}

// From the config's own word on how far the model was trained.
std::optional<int64_t> shorter_length(const Architecture& model, const RopeParameters& dict) {
  const RopeSettings& settings = model.rope_settings;
  const int64_t stated = settings.max_positions.value_or(0);
  const int64_t original = dict.original_length.value_or(settings.original_length.value_or(stated));
  return original < stated ? std::optional(original) : std::nullopt;
}

void find_dynamic_faults(const Architecture& model, const RopeParameters& dict,
                         Findings& findings) {
  const std::string text = fmt::format(
      "dynamic NTK takes {} as the trained length, and is made to scale only past it", kLengthKey);
  if (const auto original = shorter_length(model, dict)) {
    findings.faults.push_back(fmt::format("{}; set it back to {}", text, *original));
  } else {
    findings.warnings.push_back(text + "; if it was raised, set it back");
  }
}

void find_idle_scaling(const Architecture& model, const RopeParameters& dict, Findings& findings) {
  auto& faults = findings.faults;
  if (model.spelling.stray_scaling) {
    faults.emplace_back(
        "the scaling beside text_config does nothing there; move it into text_config");
  }
  if (!dict.type && !dict.rope_type && (dict.factor || dict.long_factor))
    faults.emplace_back("the scaling has no rope_type, so it does nothing");
  const std::vector<float> factors =
      dict.long_factor.value_or(std::vector{static_cast<float>(dict.factor.value_or(1))});
  if (!factors.empty() && std::ranges::max(factors) < 1) {
    faults.push_back(fmt::format(
        "a factor of {:.6g} shortens the window, since positions are divided by it; use {:.6g}",
        factors.back(), 1 / factors.back()));
  }
  if (dict.rope_type.value_or(dict.type.value_or("")) == "dynamic" && dict.factor > 1.0)
    find_dynamic_faults(model, dict, findings);
}

}  // namespace

void find_config_faults(const Architecture& model, Findings& findings) {
  const RopeSettings& settings = model.rope_settings;
  const RopeParameters dict = dict_for(kLiteral, model);
  find_conflicts(settings, dict, findings);
  find_idle_scaling(model, dict, findings);
  const Family& family = find_family(model.model_type);
  if (family.runs && !family.keys.has(kPartialKey) && settings.partial_rotary_factor != 1) {
    findings.faults.push_back(
        fmt::format("{} has no {}, and only some engines apply it", model.model_type, kPartialKey));
  }
  if (settings.dual_chunks) {
    const int64_t original = settings.dual_chunks->original_length.value_or(0);
    findings.faults.push_back(fmt::format(
        "{} is ignored, since vLLM and SGLang have removed Dual Chunk Attention and no other "
        "engine had it{}",
        kDualChunkKey,
        original > 0 ? fmt::format("; remove it, and serve at most {} tokens", original) : ""));
  }
}

}  // namespace ropesearch
