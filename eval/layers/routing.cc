#include "eval/layers/routing.h"

#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <numeric>

#include "kernels/scalar.h"

namespace ropesearch {
namespace {

using Ranks = std::vector<uint64_t>;

struct Choice {
  int32_t expert = 0;
  float weight = 0;
};

int32_t index_of(uint64_t rank) { return static_cast<int32_t>(rank & INT32_MAX); }

std::span<const uint64_t> best_of(std::span<uint64_t> ranks, int64_t count) {
  std::partial_sort(ranks.begin(), ranks.begin() + count, ranks.end(), std::greater());
  return ranks.first(count);
}

void choose(const Routing& routing, std::span<const float> logits, std::span<const float> bias,
            std::span<Choice> choices) {
  const auto merit = [&](int64_t e) {
    return bias.empty() ? logits[e] : sigmoid(logits[e]) + bias[e];
  };
  Ranks ranks(routing.experts);
  for (int64_t e = 0; e < routing.experts; ++e) ranks[e] = rank_of(merit(e), e);
  if (routing.chosen_groups < routing.groups) {
    const int64_t size = routing.experts / routing.groups;
    const auto members = [&](int64_t group) {
      return std::span(ranks).subspan(group * size, size);
    };
    Ranks groups(routing.groups);
    for (int64_t group = 0; group < routing.groups; ++group) {
      float sum = 0;
      for (const uint64_t rank : best_of(members(group), routing.leaders))
        sum += merit(index_of(rank));
      groups[group] = rank_of(sum, group);
    }
    Ranks kept;
    for (const uint64_t group : best_of(groups, routing.chosen_groups)) {
      std::ranges::copy(members(index_of(group)), std::back_inserter(kept));
    }
    ranks = std::move(kept);
  }

  const float max = *std::max_element(logits.begin(), logits.end());
  const auto weight = [&](float logit) {
    return routing.sigmoid ? sigmoid(logit) : std::exp(logit - max);
  };
  double total = routing.sigmoid && !routing.renormalise ? 1 : 1e-20;
  std::ranges::transform(best_of(ranks, routing.chosen), choices.begin(), [&](uint64_t rank) {
    return Choice{index_of(rank), weight(logits[index_of(rank)])};
  });
  if (routing.renormalise) {
    for (const Choice& choice : choices) total += choice.weight;
  } else if (!routing.sigmoid) {
    for (const float logit : logits) total += weight(logit);
  }
  for (Choice& choice : choices) choice.weight *= static_cast<float>(routing.gain / total);
}

}  // namespace

Routes route(const Routing& routing, std::span<const float> logits, std::span<const float> bias) {
  const int64_t tokens = std::ssize(logits) / routing.experts;
  std::vector<Choice> choices(tokens * routing.chosen);
  // Isolated, or a thread that waits here could start on a whole other pass.
  tbb::this_task_arena::isolate([&] {
    tbb::parallel_for(int64_t{0}, tokens, [&](int64_t token) {
      choose(routing, logits.subspan(token * routing.experts, routing.experts), bias,
             std::span(choices).subspan(token * routing.chosen, routing.chosen));
    });
  });

  Routes routes{std::vector<int64_t>(routing.experts + 1), std::vector<int32_t>(choices.size()),
                std::vector<float>(choices.size())};
  for (const Choice& choice : choices) ++routes.starts[choice.expert + 1];
  std::partial_sum(routes.starts.begin(), routes.starts.end(), routes.starts.begin());
  std::vector<int64_t> next = routes.starts;
  for (int64_t i = 0; i < std::ssize(choices); ++i) {
    const int64_t entry = next[choices[i].expert]++;
    routes.rows[entry] = static_cast<int32_t>(i / routing.chosen);
    routes.weights[entry] = choices[i].weight;
  }
  return routes;
}

std::vector<float> route_backward(const Routing& routing, std::span<const float> logits,
                                  const Routes& routes, std::span<const float> d_weights) {
  // First for the logarithm of each expert's weight, before the weights are divided by their total.
  const int64_t experts = routing.experts;
  std::vector<float> slopes(logits.size());
  std::vector<float> shares(logits.size());  // Of that total.
  for (int64_t e = 0; e < experts; ++e) {
    for (int64_t entry = routes.starts[e]; entry < routes.starts[e + 1]; ++entry) {
      const int64_t i = routes.rows[entry] * experts + e;
      slopes[i] = d_weights[entry] * routes.weights[entry];
      if (routing.renormalise) shares[i] = routes.weights[entry] / routing.gain;
    }
  }
  for (int64_t first = 0; first < std::ssize(logits); first += experts) {
    const std::span<const float> own = logits.subspan(first, experts);
    if (!routing.renormalise && !routing.sigmoid) {
      const float max = std::ranges::max(own);
      float total = 0;
      for (int64_t e = 0; e < experts; ++e) total += shares[first + e] = std::exp(own[e] - max);
      for (int64_t e = 0; e < experts; ++e) shares[first + e] /= total;
    }
    const float sum = std::accumulate(&slopes[first], &slopes[first] + experts, 0.0F);
    for (int64_t i = first; i < first + experts; ++i)
      slopes[i] = (slopes[i] - sum * shares[i]) * (routing.sigmoid ? sigmoid(-logits[i]) : 1);
  }
  return slopes;
}

}  // namespace ropesearch
