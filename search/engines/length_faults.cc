#include "search/engines/length_faults.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "kernels/error.h"
#include "search/engines/lengths.h"

namespace ropesearch {
namespace {

// Models ship with such limits, and run rightly within them. Beside a scaling, one was forgotten.
void report_limit(const Architecture& model, const Engine& engine, const std::string& text,
                  Findings& findings) {
  const bool scaled = dict_for(engine, model).kind() != RopeType::plain;
  (scaled ? findings.faults : findings.warnings).push_back(text);
}

int64_t table_rows(const Reading& reading, int64_t max_positions, double factor) {
  if (reading.type == RopeType::linear) return times(max_positions, factor);
  if (reading.type != RopeType::yarn) return max_positions;
  return times(1, std::ceil(static_cast<double>(reading.original_length) * factor));
}

bool has_weights(const fs::path& folder, std::string_view prefix) {
  return std::ranges::any_of(fs::directory_iterator(folder), [&](const fs::path& path) {
    return path.filename().string().starts_with(prefix) && path.extension() == ".safetensors";
  });
}

// Mistral's folders have both files, which agree until one is edited.
std::optional<std::string> find_difference(const Fields& params, const Architecture& model,
                                           const Reading& reading) {
  const bool yarn = params.has("yarn") && !params.object("yarn").keys().empty();
  if (reading.type != (yarn ? RopeType::yarn : RopeType::plain))
    return fmt::format("has no {} scaling", name_of(reading.type));
  if (yarn && params.object("yarn").number("factor") != dict_for(kLiteral, model).factor)
    return fmt::format("has the factor {}", params.object("yarn").number("factor"));
  if (const double base = params.number("rope_theta", kDefaultBase); base != reading.base)
    return fmt::format("has the base {}", base);
  return std::nullopt;
}

void find_params_faults(const fs::path& folder, const Engine& engine, const Architecture& model,
                        const Reading& reading, Findings& findings) {
  const fs::path path = folder / "params.json";
  if (!takes_params_file(folder, engine)) return;
  const Json json = read_json(path);
  const Fields params(json, path.string());
  const auto text = [&](const std::string& difference) {
    return fmt::format(
        "{} takes the consolidated weights and params.json, which {}, and ignores config.json; "
        "change both files, or keep only the other weights",
        engine.name, difference);
  };
  const int64_t stated = params.count(kLengthKey, reading.length());
  const int64_t length = std::min(stated, params.count("max_seq_len", stated));
  if (const auto difference = find_difference(params, model, reading)) {
    findings.faults.push_back(text(*difference));
  } else if (length < reading.length()) {
    report_limit(model, engine, text(fmt::format("has the length {}", length)), findings);
  }
}

}  // namespace

void find_length_faults(const Engine& engine, const Architecture& model, const Reading& reading,
                        Findings& findings) {
  const int64_t max_positions = *model.rope_settings.max_positions;
  const RopeParameters dict = dict_for(engine, model);
  const auto [key, stated] = stated_length(engine, model);
  if (stated < max_positions && reading.max_length < max_positions) {
    report_limit(model, engine,
                 fmt::format("{} takes its length from {}, which is {} where {} is {}; raise it",
                             engine.name, key, stated, kLengthKey, max_positions),
                 findings);
  }
  const int64_t rows = table_rows(reading, max_positions, dict.factor.value_or(1));
  const bool known = engine.support(model.model_type).takes != Takes::unknown;
  if (known && engine.rules_for(model.model_type).fixed_table && rows < reading.length()) {
    findings.faults.push_back(
        fmt::format("{} accepts {} tokens, but builds its rotary table for {}, and reads past it",
                    engine.name, reading.length(), rows));
  }
  if (reading.reach) {
    findings.warnings.push_back(
        fmt::format("{} accepts {} tokens unless it is given a length, and the scaling reaches {}",
                    engine.name, reading.max_length, *reading.reach));
  }
  if (reading.type == RopeType::yarn && reading.max_length == reading.original_length &&
      max_positions == reading.original_length && reading.at_long.factors.back() > 1) {
    findings.warnings.push_back(fmt::format(
        "YaRN's factor applies, but {} is still the original {}; raise it to use the longer window",
        kLengthKey, reading.max_length));
  }
}

bool takes_params_file(const fs::path& folder, const Engine& engine) {
  return engine.params_file != ParamsFile::never && fs::exists(folder / "params.json") &&
         has_weights(folder, "consolidated") &&
         (engine.params_file != ParamsFile::with_no_other_weights || !has_weights(folder, "model"));
}

void find_overriding_files(const fs::path& folder, const Engine& engine, const Architecture& model,
                           const Reading& reading, Findings& findings) {
  const auto find_limit = [&](const char* file, const char* key, const char* unless) {
    if (!fs::exists(folder / file)) return;
    const Json json = read_json(folder / file);
    const Fields limits(json, (folder / file).string());
    const int64_t length = limits.count(key, reading.length());
    if (length >= reading.length() || limits.has(unless)) return;
    report_limit(model, engine,
                 fmt::format("{} has {} {}, so {} stops short of the model's {}; raise it", file,
                             key, length, engine.name, reading.length()),
                 findings);
  };
  try {
    find_params_faults(folder, engine, model, reading, findings);
    if (engine.reads_generation_length)
      find_limit("generation_config.json", "max_length", "max_new_tokens");
    if (engine.reads_encoder_length) find_limit("sentence_bert_config.json", "max_seq_length", "");
  } catch (const InputError& error) {
    findings.faults.emplace_back(error.what());
  }
}

}  // namespace ropesearch
