// `ropesearch inspect`
#include "search/stages/inspect.h"

#include <fmt/format.h>

#include <array>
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

// Each figure that could not be counted, by its name in the JSON and in the text, and why.
std::vector<std::array<std::string, 3>> not_known(const Inspection& found) {
  const NotKnown& why = found.model.not_known;
  std::vector<std::array<std::string, 3>> figures = {
      {"parameters", "the parameters and the arithmetic", why.parameters},
      {"kv_cache", "the KV cache", why.cache},
      {"rotary", "the rotary embedding", why.rotary}};
  std::erase_if(figures, [](const auto& figure) { return figure.back().empty(); });
  return figures;
}

// Adds the figures, or null for each of them.
void add(bool known, const Json& figures, Json& json) {
  for (const auto& [key, value] : figures.items()) json[key] = known ? value : Json();
}

Json or_null(std::optional<int64_t> count) { return count ? Json(*count) : Json(); }

void add_cache(const Inspection& found, Json& json) {
  const ModelSize& size = found.model.size;
  add(found.has_cache(),
      {{"full_layers", size.full_layers},
       {"sliding_layers", size.sliding_layers},
       {"sliding_window", size.window},
       {"borrowing_layers", size.borrowing_layers},
       {"linear_layers", size.linear_layers},
       {"state_bytes", size.state_bytes},
       {"cached_values",
        {{"full", size.cached_values},
         {"sliding", size.sliding_values.value_or(size.cached_values)}}}},
      json);
  for (const CacheSize& cache : found.caches) {
    add(found.has_cache(),
        {{"bytes_per_token", cache.bytes_per_token},
         {"bytes_per_request", cache.bytes_per_request},
         {"longest_input", or_null(cache.longest_input)}},
        json["kv_cache"][std::to_string(cache.bits)]);
  }
}

void add_rotary(const Inspection& found, Json& json) {
  Json wavelengths = Json::array();
  for (int64_t pair = 0; pair < found.rotary.pairs; ++pair)
    wavelengths.push_back(pair < found.turning_pairs ? Json(found.wavelength(pair)) : Json());
  add(found.has_rotary(),
      {{"rotary_pairs", found.rotary.pairs},
       {"still_pairs", found.rotary.pairs - found.turning_pairs},
       {"base", found.rotary.base},
       {"original_length", found.rotary.original_length},
       {"original_length_source", found.original_length_source},
       {"wavelengths", wavelengths},
       {"turns", found.turns},
       {"critical_pair", found.critical_pair},
       {"critical_dimension", 2 * found.critical_pair}},
      json);
}

// docs/engines.md gives the fields.
Json json_of(const Inspection& found, const InspectRequest& request) {
  const Architecture& model = found.model;
  const ModelSize& size = model.size;
  Json json = {{"family", model.model_type},
               {"multimodal", model.spelling.nested},
               {"estimated", !not_known(found).empty()},
               {"not_known", Json::object()},
               {"layers", model.layers > 0 ? Json(model.layers) : Json()},
               {"layers_without_rope", or_null(model.layers_without_rope)},
               {"target_length", found.target_length},
               {"memory", request.memory}};
  for (const auto& [key, name, why] : not_known(found)) json["not_known"][key] = why;
  add(found.has_parameters(),
      {{"parameters", std::llround(size.parameters)},
       {"active_parameters", std::llround(size.active_parameters)}},
      json);
  json["prefill_flops"] =
      found.has_arithmetic() ? Json(size.prefill_flops(found.target_length)) : Json();
  add_cache(found, json);
  add_rotary(found, json);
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
  for (int64_t pair = 0; pair < found.turning_pairs; ++pair) {
    text +=
        fmt::format("\n{:>4}{:>13.1f}{:>11.3f}", pair, found.wavelength(pair), found.turns[pair]);
    for (const NamedScaling& form : forms)
      text += fmt::format("{:>9.3f}", form.scaling.factors[pair]);
    if (pair == found.critical_pair) text += "  <- critical: the first under one turn";
  }
  if (found.turning_pairs < found.rotary.pairs) {
    text += fmt::format("\n{:>4} to {} stand still, under every scaling", found.turning_pairs,
                        found.rotary.pairs - 1);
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
  const char* otherwise = found.has_parameters() ? "any" : "not known";
  for (const CacheSize& cache : found.caches) {
    text += fmt::format("{:>2} bits {:>14} B{:>22}   {}\n", cache.bits, cache.bytes_per_token,
                        format_bytes(cache.bytes_per_request),
                        cache.longest_input ? std::to_string(*cache.longest_input) : otherwise);
  }
  const ModelSize& size = found.model.size;
  if (size.sliding_values.value_or(size.cached_values) != size.cached_values) {
    text += fmt::format("For a token, a full layer keeps {} values and a sliding one {}.\n",
                        size.cached_values, size.sliding_values.value_or(0));
  }
  if (size.state_bytes == 0) return text;
  return text + fmt::format("A request's cache includes {} of linear attention's state.\n",
                            format_bytes(size.state_bytes));
}

std::string format_costs(const Inspection& found, int64_t tflops) {
  std::string text = fmt::format("Prefill of {} tokens: {:.3g} FLOP\n", found.target_length,
                                 found.model.size.prefill_flops(found.target_length));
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

std::string format_layers(const Inspection& found) {
  const ModelSize& size = found.model.size;
  if (!found.has_cache())
    return found.model.layers > 0 ? fmt::format("{} layers", found.model.layers)
                                  : "layers not known";
  std::string text = fmt::format("{} layers of full attention, {} in a window, {} linear",
                                 size.full_layers, size.sliding_layers, size.linear_layers);
  if (size.borrowing_layers > 0)
    text += fmt::format(", {} that borrow another's cache", size.borrowing_layers);
  if (const int64_t plain = found.model.layers_without_rope.value_or(0); plain > 0)
    text += fmt::format("; {} have no rotary embedding", plain);
  return text;
}

std::string format_heading(const Inspection& found) {
  const Architecture& model = found.model;
  std::string text = model.model_type + (model.spelling.nested ? ", the text model alone: " : ": ");
  if (found.has_parameters())
    text += fmt::format("{:.3g} billion parameters; ", model.size.parameters / 1e9);
  text += format_layers(found) + "\n";
  if (found.has_rotary()) {
    text += fmt::format(
        "{} rotary pairs, base {}, original length {} (from {}), critical dimension {}\n",
        found.rotary.pairs, found.rotary.base, found.rotary.original_length,
        found.original_length_source, 2 * found.critical_pair);
  }
  for (const auto& [key, name, why] : not_known(found))
    text += fmt::format("Not known for this family: {}, since {}.\n", name, why);
  return text;
}

std::string text_of(const Inspection& found, const InspectRequest& request) {
  std::string text = format_heading(found);
  if (found.has_rotary()) text += "\n" + format_pairs(found);
  if (found.has_cache()) text += "\n" + format_caches(found, request.memory);
  if (found.has_arithmetic()) text += "\n" + format_costs(found, request.tflops);
  return text;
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
