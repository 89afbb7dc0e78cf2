#include "search/stages/inspect.h"

#include <fmt/format.h>

#include "eval/model/outline.h"
#include "eval/pass/plan.h"
#include "search/stages/budget.h"
#include "search/stages/verdict.h"

namespace ropesearch {
namespace {

constexpr int kCacheBits[] = {16, 8, 4};

// Beside 16-bit weights. Null if the cache stops growing before it fills the memory.
Json longest_input(const Outline& model, int bits, int64_t memory) {
  const double room = static_cast<double>(memory) - 2 * model.size.parameters;
  int64_t fits = 0;
  for (int64_t step = int64_t{1} << 30; step > 0; step /= 2) {
    if (model.size.cache_bytes(fits + step, bits) <= room) fits += step;
  }
  return fits == INT32_MAX ? Json() : Json(fits);
}

void add_pairs(Json& report, const Extension& extension) {
  const Rotary& rotary = extension.rotary;
  const int64_t critical = extension.critical_pair();
  for (int64_t pair = 0; pair < rotary.pairs; ++pair) {
    const double turns = extension.turns(pair);
    report["wavelengths"].push_back(static_cast<double>(rotary.original_length) / turns);
    report["turns"].push_back(turns);
  }
  report["critical_pair"] = critical;
  report["critical_dimension"] = 2 * critical;
}

void add_extension(Json& report, const Outline& model, const Extension& extension, int64_t tflops) {
  for (const auto& [name, form] : closed_forms(extension)) {
    const Scaling scaling = compose(extension.folded, form);
    report["closed_forms"][name] = {{"factors", scaling.factors},
                                    {"attention_factor", scaling.attention_factor}};
  }
  const Fields config(model.config, model.source);
  const double logits = 2 * static_cast<double>(extension.target_length) *
                        config.number("hidden_size") * config.number("vocab_size");
  const double hours = (model.size.prefill_flops(extension.target_length) + logits) /
                       (static_cast<double>(tflops) * 1e12 * 3600);
  report["assumed_tflops"] = tflops;
  const auto add = [&](std::string_view name, double passes) {
    report["search_cost"][std::string(name)] = {{"passes", std::ceil(passes)},
                                                {"hours", passes * hours}};
  };
  for (const AlgorithmKind* kind : kAlgorithms) {
    const Settings settings{.algorithm = kind, .samples = kind->samples};
    add(kind->name, plan_budget(settings, {}, extension).passes(extension));
  }
  add("verdict", verdict_passes(extension, Limits{}.holdout_samples));
}

std::string format_pairs(const Json& report) {
  const Json forms = report.value("closed_forms", Json::object());
  std::string text = fmt::format("{:>4}{:>13}{:>11}", "pair", "wavelength", "turns");
  for (const auto& [name, form] : forms.items()) text += fmt::format("{:>9}", name);
  for (size_t pair = 0; pair < report["turns"].size(); ++pair) {
    text +=
        fmt::format("\n{:>4}{:>13.1f}{:>11.3f}", pair, report["wavelengths"][pair].get<double>(),
                    report["turns"][pair].get<double>());
    for (const Json& form : forms)
      text += fmt::format("{:>9.3f}", form["factors"][pair].get<double>());
    if (pair == report["critical_pair"]) text += "  <- critical: the first under one turn";
  }
  if (!forms.empty()) text += fmt::format("\n{:<28}", "attention factor");
  for (const Json& form : forms)
    text += fmt::format("{:>9.3f}", form["attention_factor"].get<double>());
  return text + "\n";
}

}  // namespace

Json inspect_model(const InspectRequest& request) {
  const Outline model = read_outline(request.folder);
  RopeConfig rope = model.rope();
  if (request.original_length) {
    rope.rotary.original_length = *request.original_length;
    rope.original_length_source = "--original-length";
  }
  const Extension extension{rope.rotary, request.target_length.value_or(rope.max_positions),
                            rope.folded};
  const int64_t length = extension.target_length;
  Json report = {{"family", model.family},
                 {"parameters", std::llround(model.size.parameters)},
                 {"full_layers", model.size.full_layers},
                 {"sliding_layers", model.size.sliding_layers},
                 {"sliding_window", model.size.window},
                 {"linear_layers", model.size.linear_layers},
                 {"state_bytes", model.size.state_bytes},
                 {"active_parameters", std::llround(model.size.active_parameters)},
                 {"rotary_pairs", rope.rotary.pairs},
                 {"base", rope.rotary.base},
                 {"original_length", rope.rotary.original_length},
                 {"original_length_source", rope.original_length_source},
                 {"target_length", length},
                 {"prefill_flops", model.size.prefill_flops(length)},
                 {"memory", request.memory}};
  for (const int bits : kCacheBits) {
    report["kv_cache"][std::to_string(bits)] = {
        {"bytes_per_token", std::llround(model.size.token_bytes(bits))},
        {"bytes_per_request", std::llround(model.size.cache_bytes(length, bits))},
        {"longest_input", longest_input(model, bits, request.memory)}};
  }
  add_pairs(report, extension);
  if (extension.ratio() > 1) add_extension(report, model, extension, request.tflops);
  return report;
}

std::string format_inspection(const Json& report) {
  const auto whole = [&](const char* key) { return report[key].get<int64_t>(); };
  std::string text = fmt::format(
      "{}: {:.3g} billion parameters; {} layers of full attention, {} in a window, {} linear\n"
      "{} rotary pairs, base {}, original length {} (from {}), critical dimension {}\n\n",
      report["family"].get<std::string>(), report["parameters"].get<double>() / 1e9,
      whole("full_layers"), whole("sliding_layers"), whole("linear_layers"), whole("rotary_pairs"),
      report["base"].get<double>(), whole("original_length"),
      report["original_length_source"].get<std::string>(), whole("critical_dimension"));
  text += format_pairs(report);
  text +=
      fmt::format("\nKV cache{:>16}{:>22}   longest input in {} beside 16-bit weights\n", "a token",
                  fmt::format("{} tokens", whole("target_length")), format_bytes(whole("memory")));
  for (const auto& [bits, row] : report["kv_cache"].items()) {
    const Json& longest = row["longest_input"];
    text += fmt::format("{:>2} bits {:>14} B{:>22}   {}\n", bits, row["bytes_per_token"].dump(),
                        format_bytes(row["bytes_per_request"]),
                        longest.is_null() ? "any" : longest.dump());
  }
  if (whole("state_bytes") > 0) {
    text += fmt::format("A request's cache includes {} of linear attention's state.\n",
                        format_bytes(whole("state_bytes")));
  }
  text += fmt::format("\nPrefill of {} tokens: {:.3g} FLOP\n", whole("target_length"),
                      report["prefill_flops"].get<double>());
  if (!report.contains("search_cost")) {
    return text +
           "Give a --target-length past the original one for closed forms and a search's cost.\n";
  }
  text +=
      fmt::format("\nA search, estimated for one device at {} TFLOP/s:\n", whole("assumed_tflops"));
  for (const auto& [name, row] : report["search_cost"].items()) {
    text += fmt::format("  {:<10}{:>7} passes{:>10.3g} hours\n", name, row["passes"].get<double>(),
                        row["hours"].get<double>());
  }
  return text;
}

}  // namespace ropesearch
