#include "search/engines/check.h"

#include <nlohmann/json.hpp>

#include "eval/model/model.h"
#include "kernels/error.h"
#include "search/engines/length_faults.h"
#include "search/engines/temperature.h"
#include "search/engines/tokenizer_faults.h"
#include "search/results/original.h"

namespace ropesearch {
namespace {

// As in an export with --link, once its source has moved or the cache was cleaned.
void find_dead_links(const fs::path& folder, Findings& findings) {
  constexpr int kDeepest = 1;
  for (fs::recursive_directory_iterator entry(folder,
                                              fs::directory_options::skip_permission_denied);
       entry != fs::recursive_directory_iterator(); ++entry) {
    if (entry.depth() == kDeepest) entry.disable_recursion_pending();
    std::error_code unreachable;
    if (!entry->is_symlink() || fs::exists(entry->path(), unreachable)) continue;
    findings.faults.push_back(fmt::format("{} is a dangling link to {}; export it again",
                                          entry->path().lexically_relative(folder).string(),
                                          fs::read_symlink(*entry).string()));
  }
}

void find_weight_faults(const fs::path& folder, Findings& findings) {
  const Json whole = read_json(folder / "config.json");
  const bool present = fs::exists(folder / "model.safetensors") ||
                       fs::exists(folder / "model.safetensors.index.json");
  if (!present || !is_supported_architecture(whole) || whole.contains("quantization_config") ||
      whole.contains("quantization"))
    return;
  try {
    load_model(folder);
  } catch (const InputError& error) {
    findings.faults.emplace_back(error.what());
  }
}

void compare_with_export(const Engine& engine, const Reading& reading, const Original& original,
                         Findings& findings) {
  if (reading.base != original.rope.rotary.base || !equivalent(reading.at_long, original.at_long)) {
    findings.faults.push_back(fmt::format(
        "{} will not run the scaling that was exported; export it again, for that engine",
        engine.name));
  } else if (reading.length() > original.length) {
    findings.faults.push_back(fmt::format("the length is {}, but the scaling was exported for {}",
                                          reading.length(), original.length));
  }
}

void compare_with_baseline(const Architecture& model, const Reading& reading,
                           const RopeConfig& baseline, Findings& findings) {
  const Scaling before = baseline.scaling(baseline.window());
  if (before.factors.size() != reading.at_long.factors.size()) {
    throw InputError("--baseline has {} rotary pairs, and the model {}; it is another model",
                     before.factors.size(), reading.at_long.factors.size());
  }
  if (reading.type == RopeType::dynamic && model.rope_settings.max_positions > baseline.window()) {
    findings.faults.push_back(
        fmt::format("dynamic NTK is made to scale only past {}; set it back to {}", kLengthKey,
                    baseline.window()));
    return;
  }
  const Scaling now = compose(base_scaling(baseline.rotary, reading.base), reading.at_long);
  const int64_t turning = turning_pairs(before);
  if (turning_pairs(now) > turning) {
    findings.faults.push_back(fmt::format("{} pairs turn that stand still in the baseline",
                                          turning_pairs(now) - turning));
    return;
  }
  const auto most = [&](const Scaling& scaling) {
    return std::ranges::max(std::span(scaling.factors).first(turning));
  };
  if (reading.length() <= baseline.window() || most(now) > most(before)) return;
  findings.faults.push_back(
      fmt::format("the length is {}, where the baseline's is {}, but no position is scaled further",
                  reading.length(), baseline.window()));
}

}  // namespace

Check check_model(const fs::path& folder, const Engine& engine,
                  const std::optional<fs::path>& baseline) {
  const Architecture model = read_architecture(folder);
  auto [reading, findings] = diagnose(engine, model);
  const int64_t length = reading ? reading->length() : 0;
  if (model.size.sliding_layers == model.layers && model.size.window > 0 &&
      model.size.window < length) {
    findings.warnings.push_back(
        fmt::format("every layer slides over {} tokens, so nothing further back is seen directly",
                    model.size.window));
  }
  find_dead_links(folder, findings);
  if (!takes_params_file(folder, engine)) find_temperature_faults(engine, model, findings);
  find_tokenizer_faults(folder, model.vocabulary > 0 ? model.vocabulary : INT32_MAX, length,
                        findings);
  if (reading) find_overriding_files(folder, engine, model, *reading, findings);
  std::optional<RopeConfig> before;
  const std::optional<Original> original = read_original(folder);
  if (original) before = original->rope;
  if (baseline) before = read_architecture(*baseline).rope();
  if (reading && before && findings.faults.empty()) {
    if (original) compare_with_export(engine, *reading, *original, findings);
    if (baseline) compare_with_baseline(model, *reading, *before, findings);
  }
  if (findings.faults.empty()) find_weight_faults(folder, findings);
  const std::string path = engine.takes_gguf ? "MODEL.gguf" : folder.string();
  return {.family = model.model_type,
          .known = engine.support(model.model_type).takes != Takes::unknown &&
                   (reading || !findings.faults.empty()),
          .reading = reading,
          .serve = reading ? engine.serve_command(path, length) : "",
          .findings = findings,
          .original = before,
          .has_gains = original && !original->gains.empty()};
}

}  // namespace ropesearch
