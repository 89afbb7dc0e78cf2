#include "search/engines/check.h"

#include <fmt/ranges.h>

#include <set>

#include "eval/model/model.h"
#include "kernels/error.h"
#include "search/engines/reading.h"

namespace ropesearch {
namespace {

using BigJson = nlohmann::json;

BigJson read_if_there(const fs::path& path) {
  return fs::exists(path) ? read_large_json(path) : BigJson::object();
}

// The markers of the form <|name|> that a template writes out whole.
std::set<std::string> markers_in(const std::string& text) {
  std::set<std::string> markers;
  for (size_t at = 0; (at = text.find("<|", at)) != std::string::npos; at += 2) {
    const size_t end = text.find_first_of("|'\"{ \n", at + 2);
    if (end != std::string::npos && text.compare(end, 2, "|>") == 0) {
      markers.insert(text.substr(at, end + 2 - at));
    }
  }
  return markers;
}

void check_tokenizer(const fs::path& folder, const Outline& model, int64_t length,
                     Findings& findings) {
  BigJson settings = read_if_there(folder / "tokenizer_config.json");
  if (const BigJson& most = settings["model_max_length"]; most.is_number() && most < length) {
    findings.warnings.push_back(
        fmt::format("tokenizer_config.json has model_max_length {}, so truncation cuts prompts "
                    "short of the model's {}",
                    most.dump(), length));
  }
  BigJson tokenizer = read_if_there(folder / "tokenizer.json");
  if (tokenizer.empty()) return;
  if (!tokenizer["truncation"].is_null()) {
    findings.warnings.emplace_back("tokenizer.json stores a truncation, which some loaders apply");
  }
  std::set<std::string> tokens;
  int64_t largest = -1;
  for (const auto& [token, id] : tokenizer["model"]["vocab"].items()) {
    tokens.insert(id.is_array() ? id.at(0).get<std::string>() : token);
    largest = std::max(largest, id.is_array() ? largest + 1 : id.get<int64_t>());
  }
  const int64_t vocabulary = Fields(model.config, model.source).count("vocab_size");
  for (const BigJson& added : tokenizer["added_tokens"]) {
    tokens.insert(added.at("content").get<std::string>());
    largest = std::max(largest, added.at("id").get<int64_t>());
  }
  if (largest >= vocabulary) {
    findings.faults.push_back(fmt::format(
        "tokenizer.json has ids up to {}, but the model's vocabulary is {}", largest, vocabulary));
  }
  const fs::path own_file = folder / "chat_template.jinja";
  const BigJson& inside = settings["chat_template"];
  const std::string chat = fs::exists(own_file) ? read_text(own_file) : inside.dump();
  for (const std::string& marker : markers_in(chat)) {
    if (tokens.contains(marker)) continue;
    // A few models were tuned on such markers as plain text.
    findings.warnings.push_back(fmt::format(
        "the chat template writes {}, which is no token of this tokenizer; is it another model's?",
        marker));
  }
}

void check_weights(const fs::path& folder) {
  const Json whole = read_json(folder / "config.json");
  const bool present = fs::exists(folder / "model.safetensors") ||
                       fs::exists(folder / "model.safetensors.index.json");
  if (present && is_supported_architecture(whole) && !whole.contains("quantization_config") &&
      !whole.contains("quantization")) {
    load_model(folder);
  }
}

Json describe(const Scaling& scaling) {
  return {{"factors", scaling.factors}, {"attention_factor", scaling.attention_factor}};
}

}  // namespace

Json check_model(const fs::path& folder, const Engine& engine) {
  const Outline model = read_outline(folder);
  Reading reading = read_as(engine, model);
  Findings& findings = reading.findings;
  if (model.size.full_layers + model.size.linear_layers == 0 &&
      model.size.window < reading.max_length) {
    findings.warnings.push_back(
        fmt::format("every layer slides over {} tokens, so nothing further back is seen directly",
                    model.size.window));
  }
  try {
    check_tokenizer(folder, model, reading.max_length, findings);
    if (findings.faults.empty()) check_weights(folder);
  } catch (const InputError& error) {
    findings.faults.emplace_back(error.what());
  } catch (const BigJson::exception& error) {
    findings.faults.push_back(fmt::format("tokenizer.json is malformed: {}", error.what()));
  }
  Json report = {{"engine", engine.name}, {"version", engine.version}, {"family", model.family}};
  if (!reading.at_long.factors.empty()) {
    report.update(
        {{"type", reading.type},
         {"base", reading.base},
         {"original_length", reading.original_length},
         {"max_length", reading.max_length},
         {"short", describe(reading.at_short)},
         {"long", describe(reading.at_long)},
         {"ignored_keys", reading.ignored_keys},
         {"serve", engine.serve_command(engine.takes_gguf ? "MODEL.gguf" : folder.string(),
                                        reading.max_length)}});
    if (reading.type == "longrope") report["long_factors_apply"] = engine.long_factors_apply;
  }
  report.update({{"warnings", findings.warnings}, {"faults", findings.faults}});
  return report;
}

std::string format_check(const Json& report) {
  const auto text_of = [&](const char* key) { return report[key].get<std::string>(); };
  std::string text = fmt::format("{} ({}) on this {} model:\n", text_of("engine"),
                                 text_of("version"), text_of("family"));
  const auto line = [&](std::string_view label, const std::string& value) {
    if (!value.empty()) text += fmt::format("  {:<14}{}\n", label, value);
  };
  if (report.contains("type")) {
    line("type", fmt::format("{}, base {}", text_of("type"), report["base"].get<double>()));
    line("length",
         fmt::format("{}, from {}", report["max_length"].dump(), report["original_length"].dump()));
    for (const std::string side : {"short", "long"}) {
      line(side + " inputs",
           fmt::format("attention factor {:.6g}; factors {:.3g}",
                       report[side]["attention_factor"].get<double>(),
                       fmt::join(report[side]["factors"].get<std::vector<double>>(), " ")));
    }
    if (report.contains("long_factors_apply")) {
      line("long factors", "apply " + text_of("long_factors_apply"));
    }
    line(
        "ignored keys",
        fmt::format("{}", fmt::join(report["ignored_keys"].get<std::vector<std::string>>(), ", ")));
    line("whole length", text_of("serve"));
  }
  for (const Json& warning : report["warnings"])
    text += "Warning: " + warning.get<std::string>() + "\n";
  for (const Json& fault : report["faults"]) text += "Fault: " + fault.get<std::string>() + "\n";
  return report["faults"].empty() ? text + "No fault found.\n" : text;
}

}  // namespace ropesearch
