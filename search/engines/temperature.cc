#include "search/engines/temperature.h"

#include <nlohmann/json.hpp>

namespace ropesearch {

void find_temperature_faults(const Engine& engine, const Architecture& model, Findings& findings) {
  constexpr int64_t kUsualStep = 16384;
  const RopeSettings& settings = model.rope_settings;
  if (settings.temperature_gain == 0) return;
  const std::pair wanted{settings.temperature_gain, settings.temperature_step};
  if (engine.temperature == TemperaturePlace::own_dict && model.spelling.temperature != wanted) {
    findings.faults.push_back(fmt::format(
        R"({} ignores {}, and so scales no query past {} tokens; add "{}": {{"beta": {}, "{}": {}}})",
        engine.name, kTemperatureKey, wanted.second, kTemperatureDictKey, wanted.first,
        kOriginalLengthKey, wanted.second));
  }
  if (engine.temperature == TemperaturePlace::length_on_top &&
      settings.original_length.value_or(kUsualStep) != wanted.second) {
    findings.faults.push_back(
        fmt::format("{} will scale the queries from {} tokens on; add {} {} beside the dict",
                    engine.name, kUsualStep, kOriginalLengthKey, wanted.second));
  }
}

void write_temperature(const Engine& engine, const RopeSettings& settings, Json& text_config) {
  if (settings.temperature_gain == 0 || engine.temperature != TemperaturePlace::own_dict) return;
  text_config[kTemperatureDictKey] = {{"beta", settings.temperature_gain},
                                      {kOriginalLengthKey, settings.temperature_step}};
}

}  // namespace ropesearch
