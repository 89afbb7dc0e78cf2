// `ropesearch inspect`
#include "search/stages/inspect.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "eval/model/gguf.h"
#include "eval/pass/plan.h"

namespace ropesearch::cli {
namespace {

void declare(po::options_description& options) {
  add_model_options(options);
  auto add = options.add_options();
  add("target-length", value("N"), "the window to plan for (default: the model's own)");
  add("memory", value("BYTES", "80G"), "for the longest input that fits");
  add("tflops", value("N", "600"), "the speed that the search's hours assume");
}

// docs/engines.md gives the fields.
Json json_of(const Inspection& found, const InspectRequest& request) {
  const ModelSize& size = found.size;
  Json json = {{"family", found.family},
               {"estimated", found.estimated},
               {"parameters", std::llround(size.parameters)},
               {"full_layers", size.full_layers},
               {"sliding_layers", size.sliding_layers},
               {"sliding_window", size.window},
               {"linear_layers", size.linear_layers},
               {"state_bytes", size.state_bytes},
               {"active_parameters", std::llround(size.active_parameters)},
               {"rotary_pairs", found.rotary.pairs},
               {"base", found.rotary.base},
               {"original_length", found.rotary.original_length},
               {"original_length_source", found.original_length_source},
               {"target_length", found.target_length},
               {"prefill_flops", size.prefill_flops(found.target_length)},
               {"memory", request.memory}};
  for (const CacheSize& cache : found.caches) {
    json["kv_cache"][std::to_string(cache.bits)] = {
        {"bytes_per_token", cache.bytes_per_token},
        {"bytes_per_request", cache.bytes_per_request},
        {"longest_input", cache.longest_input ? Json(*cache.longest_input) : Json()}};
  }
  for (size_t pair = 0; pair < found.turns.size(); ++pair)
    json["wavelengths"].push_back(found.wavelength(pair));
  json["turns"] = found.turns;
  json["critical_pair"] = found.critical_pair;
  json["critical_dimension"] = 2 * found.critical_pair;
  for (const auto& [name, scaling] : found.closed_forms) {
    json["closed_forms"][name] = {{"factors", scaling.factors},
                                  {"attention_factor", scaling.attention_factor}};
  }
  if (!found.search_costs.empty()) {
    json["assumed_tflops"] = request.tflops;
    json["search_cost"]["pass_equivalents"] = found.default_passes();
  }
  for (const SearchCost& cost : found.search_costs)
    json["search_cost"][cost.name] = {{"passes", std::ceil(cost.passes)}, {"hours", cost.hours}};
  return json;
}

std::string format_pairs(const Inspection& found) {
  const std::vector<NamedScaling>& forms = found.closed_forms;
  std::string text = fmt::format("{:>4}{:>13}{:>11}", "pair", "wavelength", "turns");
  for (const NamedScaling& form : forms) text += fmt::format("{:>9}", form.name);
  for (int64_t pair = 0; pair < found.rotary.pairs; ++pair) {
    text +=
        fmt::format("\n{:>4}{:>13.1f}{:>11.3f}", pair, found.wavelength(pair), found.turns[pair]);
    for (const NamedScaling& form : forms)
      text += fmt::format("{:>9.3f}", form.scaling.factors[pair]);
    if (pair == found.critical_pair) text += "  <- critical: the first under one turn";
  }
  if (!forms.empty()) text += fmt::format("\n{:<28}", "attention factor");
  for (const NamedScaling& form : forms)
    text += fmt::format("{:>9.3f}", form.scaling.attention_factor);
  return text + "\n";
}

std::string format_caches(const Inspection& found, int64_t memory) {
  std::string text =
      fmt::format("KV cache{:>16}{:>22}   longest input in {} beside 16-bit weights\n", "a token",
                  fmt::format("{} tokens", found.target_length), format_bytes(memory));
  for (const CacheSize& cache : found.caches) {
    text += fmt::format("{:>2} bits {:>14} B{:>22}   {}\n", cache.bits, cache.bytes_per_token,
                        format_bytes(cache.bytes_per_request),
                        cache.longest_input ? std::to_string(*cache.longest_input) : "any");
  }
  if (found.size.state_bytes == 0) return text;
  return text + fmt::format("A request's cache includes {} of linear attention's state.\n",
                            format_bytes(found.size.state_bytes));
}

std::string format_costs(const Inspection& found, int64_t tflops) {
  std::string text = fmt::format("Prefill of {} tokens: {:.3g} FLOP\n", found.target_length,
                                 found.size.prefill_flops(found.target_length));
  if (found.search_costs.empty()) {
    return text +
           "Give a --target-length past the original one for closed forms and a search's cost.\n";
  }
  text += fmt::format("\nA search, estimated for one device at {} TFLOP/s:\n", tflops);
  for (const SearchCost& cost : found.search_costs)
    text += fmt::format("  {:<10}{:>7} passes{:>10.3g} hours\n", cost.name, std::ceil(cost.passes),
                        cost.hours);
  return text + fmt::format("The default search, with its verdict: {:.0f} pass equivalents.\n",
                            found.default_passes());
}

std::string text_of(const Inspection& found, const InspectRequest& request) {
  const ModelSize& size = found.size;
  std::string text = fmt::format(
      "{}: {:.3g} billion parameters; {} layers of full attention, {} in a window, {} linear\n"
      "{} rotary pairs, base {}, original length {} (from {}), critical dimension {}\n",
      found.family, size.parameters / 1e9, size.full_layers, size.sliding_layers,
      size.linear_layers, found.rotary.pairs, found.rotary.base, found.rotary.original_length,
      found.original_length_source, 2 * found.critical_pair);
  if (found.estimated)
    text +=
        "This family's layers are not known, so the figures are estimated from the usual keys.\n";
  return fmt::format("{}\n{}\n{}\n{}", text, format_pairs(found),
                     format_caches(found, request.memory), format_costs(found, request.tflops));
}

ExitCode run(const Arguments& arguments) {
  const fs::path file = arguments.text("model");
  const InspectRequest request{is_gguf(file) ? file : model_folder(arguments, ModelFiles::config),
                               arguments.optional_count("original-length", 2),
                               arguments.optional_count("target-length", 2),
                               arguments.bytes("memory"), arguments.count("tflops")};
  const Inspection found = inspect_model(request);
  print_result(arguments, json_of(found, request), text_of(found, request));
  return kDone;
}

}  // namespace

const Command kInspect{
    "inspect", "show rotary bands, memory and a search's cost, from a config or a GGUF file",
    "ropesearch inspect --model HuggingFaceTB/SmolLM-135M --target-length 32k", declare, run};

}  // namespace ropesearch::cli
