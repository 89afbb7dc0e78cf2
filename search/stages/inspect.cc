#include "search/stages/inspect.h"

#include <cmath>

#include "eval/model/architecture.h"
#include "search/stages/budget.h"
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

std::vector<SearchCost> search_costs(const Architecture& model, const Extension& extension,
                                     int64_t tflops) {
  const double logits = 2 * static_cast<double>(extension.target_length) *
                        static_cast<double>(model.hidden * model.vocabulary);
  const double hours = (model.size.prefill_flops(extension.target_length) + logits) /
                       (static_cast<double>(tflops) * 1e12 * 3600);
  std::vector<SearchCost> costs;
  const auto add = [&](std::string_view name, double passes) {
    costs.push_back({std::string(name), std::ceil(passes), passes * hours});
  };
  for (const AlgorithmKind* kind : kAlgorithms) {
    const Settings settings{.algorithm = kind, .samples = kind->samples};
    add(kind->name, plan_budget(settings, {}, extension).passes(extension));
  }
  add("verdict", verdict_passes(extension, Limits{}.holdout_samples));
  return costs;
}

}  // namespace

Inspection inspect_model(const InspectRequest& request) {
  const Architecture model = read_architecture(request.folder);
  RopeConfig rope = model.rope();
  if (request.original_length) {
    rope.rotary.original_length = *request.original_length;
    rope.original_length_source = "--original-length";
  }
  const int64_t length = request.target_length.value_or(rope.max_positions);
  const Extension extension{rope.rotary, length, rope.folded};
  Inspection found{.family = model.model_type,
                   .size = model.size,
                   .estimated = model.estimated,
                   .rotary = rope.rotary,
                   .original_length_source = rope.original_length_source,
                   .target_length = length,
                   .critical_pair = extension.critical_pair()};
  for (int64_t pair = 0; pair < rope.rotary.pairs; ++pair)
    found.turns.push_back(extension.turns(pair));
  for (const int bits : kCacheBits) {
    found.caches.push_back({bits, std::llround(model.size.token_bytes(bits)),
                            std::llround(model.size.cache_bytes(length, bits)),
                            longest_input(model.size, bits, request.memory)});
  }
  if (extension.ratio() <= 1) return found;
  for (const auto& [name, form] : closed_forms(extension))
    found.closed_forms.push_back({name, compose(extension.folded, form)});
  found.search_costs = search_costs(model, extension, request.tflops);
  return found;
}

}  // namespace ropesearch
