// The numbers that a refinement moves, and the descent that moves them.
#include <cmath>

#include "eval/tasks/random.h"
#include "search/algorithms/descent.h"
#include "search/space/parameters.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatEq;
using testing::FloatNear;
using testing::Pointwise;

// Minimises -x - 2 y under x^2 + y^2 <= allowed. The optimum lies on that circle, at y = 2 x.
std::vector<double> descend(double allowed, uint64_t seed, double failures = 0) {
  constexpr int64_t kSteps = 600;
  Random random(seed, "descent");
  Descent descent(2, kSteps);
  std::vector<double> at(2);
  for (int64_t step = 0; step < kSteps; ++step) {
    Slopes slopes{{-1 + 0.3 * random.normal(), -2 + 0.3 * random.normal()},
                  {2 * at[0], 2 * at[1]},
                  at[0] * at[0] + at[1] * at[1],
                  allowed};
    if (random.chance(failures)) slopes.of_loss[0] = NAN;
    descent.step(slopes, std::array{0.02, 0.02}, at);
  }
  return at;
}

TEST(Descent, EndsAtTheBestPointOnItsLimit) {
  for (const double allowed : {0.05, 0.45, 1.8}) {
    for (uint64_t seed = 0; seed < 5; ++seed) {
      const std::vector<double> at = descend(allowed, seed, 0.05);
      const double x = std::sqrt(allowed / 5);
      EXPECT_NEAR(at[0], x, 0.2 * x) << allowed;
      EXPECT_NEAR(at[1], 2 * x, 0.2 * x) << allowed;
    }
  }
}

// Two pairs, and three layers of two heads.
Extension small_extension(Restriction restriction = Restriction::none) {
  const Rotary rotary{2, 100, 64};
  return {.rotary = rotary,
          .target_length = 256,
          .folded = no_scaling(rotary),
          .restriction = restriction,
          .heads = 2,
          .gains = {{QueryGains::each_head, true}, {QueryGains::one_for_layer, true}, {}}};
}

const Scaling kStart{{1.5, 4}, 0, 1.25};

TEST(Parameters, MoveOnlyTheGainsThatTheWeightsCanTakeUp) {
  const Extension extension = small_extension();
  const Parameters parameters(extension, with_gains(kStart, extension));
  ASSERT_EQ(parameters.size(), 3 + 4 + 3);
  std::vector<double> point(10);
  EXPECT_EQ(parameters.scaling(point), with_gains(kStart, extension));
  for (size_t i = 0; i < point.size(); ++i) point[i] = std::log(static_cast<double>(i + 1));
  const Scaling moved = parameters.scaling(point);
  EXPECT_THAT(moved.factors, Pointwise(FloatEq(), {1.5F, 8.0F}));
  EXPECT_FLOAT_EQ(moved.attention_factor, 3.75);
  EXPECT_THAT(moved.gains.query, Pointwise(FloatEq(), std::vector<float>{4, 5, 8, 8, 1, 1}));
  EXPECT_THAT(moved.gains.output, Pointwise(FloatEq(), std::vector<float>{6, 7, 9, 10, 1, 1}));
  EXPECT_THAT(parameters.project({{1, 2}, 3, {{4, 5, 6, 7, 8, 9}, {10, 11, 12, 13, 14, 15}}}),
              ElementsAre(1, 2, 3, 4, 5, 10, 11, 6 + 7, 12, 13));
}

TEST(Parameters, LeaveOutWhatTheEngineFixes) {
  EXPECT_EQ(Parameters(small_extension(), kStart).size(), 3);
  EXPECT_EQ(Parameters(small_extension(Restriction::implied_attention_factor), kStart).size(), 2);
  EXPECT_EQ(Parameters(small_extension(Restriction::truncated_yarn), kStart).size(), 1);
  EXPECT_EQ(Parameters(small_extension(Restriction::plain_yarn), kStart).size(), 0);
}

TEST(Parameters, KeepFactorsBetweenOneAndTwiceTheRatio) {
  const Parameters parameters(small_extension(), kStart);
  for (const auto& [push, bound] : {std::pair{-9.0, 1.0F}, {9.0, 8.0F}}) {
    std::vector<double> point(3, push);
    parameters.keep_within_bounds(point);
    EXPECT_THAT(parameters.scaling(point).factors, Each(FloatNear(bound, 1e-6F)));
  }
}

TEST(Between, IsGeometricAndTakesAbsentGainsForOnes) {
  Scaling from = with_gains({{1, 16}, 0, 4}, small_extension());
  from.gains.output[1] = 9;
  const Scaling half = between(from, {{4, 4}, 0, 1}, 0.5, small_extension());
  EXPECT_THAT(half.factors, ElementsAre(2, 8));
  EXPECT_EQ(half.attention_factor, 2);
  EXPECT_THAT(half.gains.output, ElementsAre(1, 3, 1, 1, 1, 1));
}

}  // namespace
}  // namespace ropesearch
