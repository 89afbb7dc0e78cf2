// `ropesearch check`
#include "search/engines/check.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "eval/model/gguf.h"
#include "kernels/error.h"
#include "search/engines/gguf_reading.h"

namespace ropesearch::cli {
namespace {

void declare(po::options_description& options) {
  options.add_options()("model", value("MODEL"),
                        "a Hugging Face folder, a hub name or a GGUF file")(
      "baseline", value("MODEL"),
      "the model that it was made from (default: an export's original)");
  add_choice(options, "engine", engine_names());
}

// docs/engines.md gives the fields.
Json json_of(const Check& check, const Engine& engine) {
  const auto describe = [](const Scaling& scaling) {
    return Json{{"factors", scaling.factors},
                {"attention_factor", scaling.attention_factor},
                {"softmax_factor", scaling.softmax_factor}};
  };
  Json json = {{"engine", engine.name},
               {"version", engine.version},
               {"family", check.family},
               {"known", check.known}};
  if (const auto& reading = check.reading) {
    json.update({{"type", name_of(reading->type)},
                 {"base", reading->base},
                 {"original_length", reading->original_length},
                 {"max_length", reading->max_length},
                 {"length", reading->length()},
                 {"short", describe(reading->at_short)},
                 {"long", describe(reading->at_long)},
                 {"ignored_keys", reading->ignored_keys},
                 {"serve", check.serve}});
    if (reading->type == RopeType::longrope) json["long_factors_apply"] = engine.long_factors_apply;
  }
  if (const auto& original = check.original) {
    json["original"] = {{"base", original->rotary.base},
                        {"length", original->rotary.original_length},
                        {"short", describe(original->scaling(1))},
                        {"head_gains", check.has_gains}};
  }
  json.update({{"warnings", check.findings.warnings}, {"faults", check.findings.faults}});
  return json;
}

std::string text_of(const Check& check, const Engine& engine) {
  const auto describe = [](const Scaling& scaling) {
    const auto turning = std::span(scaling.factors).first(turning_pairs(scaling));
    const size_t still = scaling.factors.size() - turning.size();
    return fmt::format("attention factor {:.6g}; factors {:.3g}{}", scaling.attention_factor,
                       fmt::join(turning, " "),
                       still > 0 ? fmt::format("; {} more pairs stand still", still) : "");
  };
  std::string text =
      fmt::format("{} ({}) on this {} model:\n", engine.name, engine.version, check.family);
  const auto line = [&](std::string_view label, const std::string& value) {
    if (!value.empty()) text += fmt::format("  {:<14}{}\n", label, value);
  };
  if (const auto& reading = check.reading) {
    line("type", fmt::format("{}, base {}", name_of(reading->type), reading->base));
    line("length", fmt::format("{}, from {}", reading->length(), reading->original_length));
    line("short inputs", describe(reading->at_short));
    line("long inputs", describe(reading->at_long));
    if (reading->type == RopeType::longrope)
      line("long factors", fmt::format("apply {}", engine.long_factors_apply));
    line("ignored keys", fmt::format("{}", fmt::join(reading->ignored_keys, ", ")));
    line("whole length", check.serve);
  }
  if (const auto& original = check.original) {
    line("original", fmt::format("base {}, length {}{}", original->rotary.base,
                                 original->rotary.original_length,
                                 check.has_gains ? "; head gains were folded in since" : ""));
  }
  for (const std::string& warning : check.findings.warnings) text += "Warning: " + warning + "\n";
  for (const std::string& fault : check.findings.faults) text += "Fault: " + fault + "\n";
  if (!check.findings.faults.empty()) return text;
  if (check.known) return text + "No fault found.\n";
  return text + fmt::format("The keys agree, but how {} runs {} is not known.\n", engine.name,
                            check.family);
}

ExitCode run(const Arguments& arguments) {
  const fs::path file = arguments.text("model");
  const bool gguf = is_gguf(file);
  const Engine& engine =
      find_engine(gguf && !arguments.given("engine") ? "llama.cpp" : arguments.text("engine"));
  if (gguf && (!engine.takes_gguf || arguments.given("baseline")))
    throw InputError("{} is a GGUF file, which is checked alone and for llama.cpp", file.string());
  const Check check = gguf ? check_gguf(file)
                           : check_model(model_folder(arguments, ModelFiles::without_weights),
                                         engine, baseline_folder(arguments, ModelFiles::config));
  print_result(arguments, json_of(check, engine), text_of(check, engine));
  return check.findings.faults.empty() ? kDone : kFailed;
}

}  // namespace

const Command kCheck{"check", "say what an engine will do with a model's config; exit 1 on a fault",
                     "ropesearch check --model long-model/ --engine vllm", declare, run};

}  // namespace ropesearch::cli
