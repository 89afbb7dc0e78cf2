#include "search/engines/lengths.h"

#include <algorithm>
#include <cmath>

#include "search/engines/length_keys.h"

namespace ropesearch {
namespace {

bool lengthens(const Engine& engine, const EngineSupport& support, const RopeParameters& dict) {
  if (engine.factor_lengthens == FactorLengthens::never || support.keeps_length) return false;
  const RopeType type = dict.kind();
  if (engine.factor_lengthens == FactorLengthens::linear_and_dynamic)
    return !has_original_length(type) && type != RopeType::proportional;
  // transformers' config classes write that length into the dict. An engine's own do not.
  const bool filled_in = has_original_length(type) && !support.dicts;
  return !dict.original_length && !filled_in && type != RopeType::llama3;
}

}  // namespace

bool has_original_length(RopeType type) {
  return type == RopeType::yarn || type == RopeType::llama3 || type == RopeType::longrope;
}

int64_t times(int64_t length, double factor) {
  return static_cast<int64_t>(
      std::clamp<double>(static_cast<double>(length) * factor, 1, INT32_MAX));
}

std::pair<std::string_view, int64_t> stated_length(const Engine& engine,
                                                   const Architecture& model) {
  std::pair<std::string_view, int64_t> found{kLengthKey, *model.rope_settings.max_positions};
  if (engine.length_key == LengthKey::usual) return found;
  for (const std::string_view key : kLengthKeys) {
    if (engine.length_key == LengthKey::first && key == kLengthKey) break;
    const auto stated = model.spelling.numbers.find(key);
    if (stated == model.spelling.numbers.end()) continue;
    const int64_t length = times(1, stated->second.value);
    if (engine.length_key == LengthKey::first || key == "model_max_length") return {key, length};
    if (length < found.second) found = {key, length};
  }
  return found;
}

int64_t longest_accepted(const Engine& engine, const Architecture& model,
                         const RopeParameters& dict) {
  const bool longer = lengthens(engine, engine.support(model.model_type), dict);
  return times(stated_length(engine, model).second, longer ? dict.factor.value_or(1) : 1);
}

std::optional<int64_t> reach_of(const Architecture& model, const RopeParameters& dict) {
  const RopeSettings& settings = model.rope_settings;
  const int64_t stated = *settings.max_positions;
  if (dict.kind() == RopeType::plain) return std::nullopt;
  const int64_t original = dict.original_length.value_or(settings.original_length.value_or(stated));
  return original < stated ? stated : std::max(stated, times(stated, dict.factor.value_or(1)));
}

}  // namespace ropesearch
