#include "search/stages/inspect.h"

#include <cmath>

#include "eval/model/gguf.h"
#include "kernels/error.h"
#include "search/engines/gguf_reading.h"
#include "search/stages/timing.h"
#include "search/stages/verdict.h"

namespace ropesearch {
namespace {

constexpr int kCacheBits[] = {16, 8, 4};

std::optional<int64_t> longest_input(const ModelSize& size, int bits, int64_t memory) {
  const double free = static_cast<double>(memory) - 2 * size.parameters;
  int64_t fits = 0;
  for (int64_t step = int64_t{1} << 30; step > 0; step /= 2) {
    if (size.cache_bytes(fits + step, bits) <= free) fits += step;
  }
  return fits == INT32_MAX ? std::nullopt : std::optional(fits);
}

// With no tokenizer at hand, a question is taken to have so many tokens.
QuestionTokens usual_questions(const Extension& extension) {
  constexpr int64_t kQuestionTokens = 18;
  const auto questions_at = [](int64_t length) {
    return std::min(kDefaultNeedles * kQuestionTokens, length / 3);
  };
  return {questions_at(extension.target_length), questions_at(extension.rotary.original_length),
          kQuestionTokens};
}

Extension with_defaults(Extension extension, int64_t layers) {
  extension.windows = {{extension.rotary.original_length, extension.folded}};
  extension.gains.resize(layers);
  return extension;
}

std::vector<SearchCost> search_costs(const Architecture& model, const Extension& bare,
                                     int64_t tflops) {
  const Extension extension = with_defaults(bare, model.layers);
  const QuestionTokens questions = usual_questions(extension);
  const Costs prices(model.size, model.hidden * model.vocabulary, extension.target_length);
  const Method by_default =
      model.size.linear_layers > 0 ? Method::kept_evolution : Method::gradients;
  std::vector<SearchCost> costs;
  const auto add = [&](std::string_view name, double passes) {
    costs.push_back({std::string(name), passes,
                     passes * prices.pass_flops() / (static_cast<double>(tflops) * 1e12 * 3600)});
  };
  for (const AlgorithmKind* kind : kAlgorithms) {
    const Settings settings{.algorithm = kind, .samples = kind->samples};
    const Method method = kind->paper_evaluations ? Method::paper : by_default;
    add(kind->name, plan_budget({settings, extension, method, prices, questions}, {}).passes);
  }
  add("verdict", verdict_passes({{}, extension, by_default, prices, questions},
                                kDefaultHoldoutSamples, kDefaultHoldoutPasses));
  return costs;
}

// Without a rotary embedding where that is not known.
std::pair<Architecture, std::optional<RopeConfig>> read_model(const fs::path& path) {
  if (is_gguf(path)) {
    const GgufModel model = read_gguf_model(path);
    return {model.shape, model.rope};
  }
  Architecture model = read_architecture(path);
  try {
    if (model.not_known.rotary.empty()) return {model, model.rope()};
  } catch (const InputError& error) {
    // Another family may have types and defaults of its own.
    if (find_family(model.model_type).runs) throw;
    model.not_known.rotary = error.what();
  }
  return {model, std::nullopt};
}

void add_rotary(const RopeConfig& rope, int64_t tflops, Inspection& found) {
  const Extension extension{rope.rotary, found.target_length, rope.folded};
  found.rotary = rope.rotary;
  found.original_length_source = rope.original_length_source;
  found.turning_pairs = turning_pairs(rope.folded);
  found.critical_pair = extension.critical_pair();
  for (int64_t pair = 0; pair < rope.rotary.pairs; ++pair)
    found.turns.push_back(pair < found.turning_pairs ? extension.turns(pair) : 0);
  if (extension.ratio() <= 1) return;
  for (const auto& [name, form] : closed_forms(extension))
    found.closed_forms.push_back({name, compose(extension.folded, form)});
  if (found.has_arithmetic()) found.search_costs = search_costs(found.model, extension, tflops);
}

}  // namespace

TimedSearch time_default_search(const ModelConfig& config, const TimedWork& timed) {
  Rotary rotary = config.rope.rotary;
  if (rotary.original_length >= timed.length) rotary.original_length = timed.length / 4;
  const Extension extension =
      with_defaults({rotary, timed.length, config.rope.folded}, config.layers);
  const Settings settings;
  const Workload work{settings, extension,
                      timed.gradient_seconds > 0 ? Method::gradients : Method::kept_evolution,
                      Costs(measure_model(config), config.hidden * config.vocabulary, timed.length),
                      usual_questions(extension)};
  const auto slowdown = [&](double seconds, bool gradient) {
    return seconds / timed.pass_seconds / work.costs.kept_rows(timed.length, timed.rows, gradient);
  };
  const Speeds speeds{timed.pass_seconds, slowdown(timed.rows_seconds, false),
                      slowdown(timed.gradient_seconds, true)};
  const Budget budget = plan_budget(work, {});
  const double judging = verdict_passes(work, kDefaultHoldoutSamples, kDefaultHoldoutPasses);
  const int64_t candidate_rows =
      kCandidateBatches * BatchSize(extension, work.questions).long_rows();
  return {
      rotary.original_length,
      budget.evaluations,
      budget.steps + budget.gain_steps,
      budget.passes + judging,
      (budget.passes + judging) * work.costs.pass_flops(),
      search_seconds(work, budget.evaluations, speeds) + judging * verdict_pass_seconds(speeds),
      timed.rows_seconds * static_cast<double>(candidate_rows) / static_cast<double>(timed.rows)};
}

Inspection inspect_model(const InspectRequest& request) {
  auto [model, rope] = read_model(request.model);
  if (rope && request.original_length) rope->set_original_length(*request.original_length);
  const int64_t own = rope ? rope->window() : model.rope_settings.max_positions.value_or(0);
  Inspection found{.model = model, .target_length = request.target_length.value_or(own)};
  if (rope) add_rotary(*rope, request.tflops, found);
  const ModelSize& size = model.size;
  for (const int bits : kCacheBits) {
    found.caches.push_back(
        {bits, std::llround(size.token_bytes(bits)),
         std::llround(size.cache_bytes(found.target_length, bits)),
         found.has_arithmetic() ? longest_input(size, bits, request.memory) : std::nullopt});
  }
  return found;
}

}  // namespace ropesearch
