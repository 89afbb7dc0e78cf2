// Which experts a token goes to. Whole models are compared with transformers in tests/oracle.
#include "eval/layers/routing.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace ropesearch {
namespace {

using testing::ElementsAre;
using testing::FloatNear;

TEST(Routing, ASoftmaxWeighsOverAllExpertsUnlessItIsRenormalised) {
  const std::vector<float> logits = {std::log(1.0F), std::log(6.0F), std::log(3.0F)};
  const Routes routes = route({.experts = 3, .chosen = 2}, logits, {});
  EXPECT_THAT(routes.starts, ElementsAre(0, 0, 1, 2));
  EXPECT_THAT(routes.weights, ElementsAre(FloatNear(0.6F, 1e-6F), FloatNear(0.3F, 1e-6F)));
  EXPECT_THAT(
      route({.experts = 3, .chosen = 2, .renormalise = true, .gain = 3}, logits, {}).weights,
      ElementsAre(FloatNear(2, 1e-6F), FloatNear(1, 1e-6F)));
}

TEST(Routing, ABiasMovesTheChoiceAndNotTheWeight) {
  const Routes routes = route({.experts = 2, .chosen = 1, .sigmoid = true}, std::vector{0.0F, 2.0F},
                              std::vector{1.0F, 0.0F});
  EXPECT_THAT(routes.starts, ElementsAre(0, 1, 1));
  EXPECT_THAT(routes.weights, ElementsAre(0.5F));
}

TEST(Routing, TheBestExpertLosesIfItsGroupDoes) {
  const Routing routing{.experts = 4, .chosen = 1, .groups = 2, .chosen_groups = 1, .leaders = 2};
  EXPECT_THAT(route(routing, std::vector{9.0F, 0.0F, 6.0F, 5.0F}, {}).starts,
              ElementsAre(0, 0, 0, 1, 1));
}

TEST(Routing, EveryTokenGoesOnceToEachOfItsBestExpertsEvenAmongTiesAndNans) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const auto upto = [&](int64_t most) { return static_cast<int64_t>(random() % most) + 1; };
    const int64_t experts = upto(9);
    const int64_t chosen = upto(experts);
    const int64_t tokens = upto(20);
    std::vector<float> logits(tokens * experts);
    for (float& logit : logits) logit = static_cast<float>(upto(7) - 4);
    logits[0] = NAN;
    const Routes routes = route({experts, chosen}, logits, {});

    std::vector<int64_t> visits(tokens);
    for (int64_t e = 0; e < experts; ++e) {
      for (int64_t entry = routes.starts[e]; entry < routes.starts[e + 1]; ++entry) {
        const int64_t token = routes.rows[entry];
        ASSERT_TRUE(entry == routes.starts[e] || routes.rows[entry - 1] < token);
        ++visits.at(token);
        const auto own = std::span(logits).subspan(token * experts, experts);
        ASSERT_LT(std::ranges::count_if(own, [&](float other) { return other > own[e]; }), chosen);
      }
    }
    ASSERT_THAT(visits, testing::Each(chosen));
  }
}

}  // namespace
}  // namespace ropesearch
