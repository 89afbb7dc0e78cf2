#include "search/space/yarn.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ropesearch {
namespace {

constexpr Rotary kRotary{64, 1e6, 32768};
constexpr int64_t kLength = 131072;
constexpr Restriction kYarns[] = {Restriction::untruncated_yarn, Restriction::truncated_yarn,
                                  Restriction::usual_betas_yarn, Restriction::plain_yarn};

// The paper's ramp, between two pairs.
Scaling ramp(double low, double high, double factor) {
  return make_scaling(kRotary, [&](double pair) {
    const double share = std::clamp((pair - low) / (high - low), 0.0, 1.0);
    return 1 / (1 - share + share / factor);
  });
}

double pair_of(double beta, const YarnFit& fit) {
  return 64 * std::log(static_cast<double>(fit.original_length) / (2 * std::numbers::pi * beta)) /
         std::log(1e6);
}

double distance(const Scaling& one, const Scaling& other) {
  double sum = 0;
  for (size_t i = 0; i < one.factors.size(); ++i)
    sum += std::pow(std::log(one.factors[i] / other.factors[i]), 2);
  return sum;
}

TEST(Yarn, ABandOfWholePairsIsRecoveredAsBetas) {
  const YarnFit fit = nearest_yarn(kRotary, ramp(7, 51, 5), Restriction::truncated_yarn, kLength);
  EXPECT_TRUE(fit.options.truncate);
  EXPECT_EQ(std::floor(pair_of(fit.options.beta_fast, fit)), 7);
  EXPECT_EQ(std::ceil(pair_of(fit.options.beta_slow, fit)), 51);
  EXPECT_EQ(fit.original_length, 26215);  // 131072 / 5, rounded up.
}

TEST(Yarn, AnyBandIsRecoveredWithoutTruncation) {
  const Scaling wanted = ramp(7.31, 50.77, 5);
  const YarnFit fit = nearest_yarn(kRotary, wanted, Restriction::untruncated_yarn, kLength);
  EXPECT_FALSE(fit.options.truncate);
  EXPECT_NEAR(pair_of(fit.options.beta_fast, fit), 7.31, 1e-3);
  EXPECT_NEAR(pair_of(fit.options.beta_slow, fit), 50.77, 1e-3);
  EXPECT_FALSE(equivalent(restricted(wanted, Restriction::truncated_yarn, kRotary, 4), wanted));
  // With one pair inside the band, with none, from the first pair, and past the last.
  for (const Scaling& odd : {ramp(9.9, 10.37, 64), ramp(9.2, 9.4, 3), ramp(0, 20.3, 32),
                             ramp(40.6, 90, 8), ramp(3, 9, 1)}) {
    EXPECT_TRUE(equivalent(
        nearest_yarn(kRotary, odd, Restriction::untruncated_yarn, kLength).scaling, odd));
  }
}

TEST(Yarn, ThePublishedFormKeepsItsUsualParameters) {
  for (const Restriction restriction : kYarns) {
    const YarnFit fit = nearest_yarn(kRotary, ramp(23, 40, 4), restriction, kLength);
    EXPECT_EQ(std::tuple(fit.factor, fit.original_length, fit.options.beta_fast,
                         fit.options.beta_slow, fit.options.truncate),
              std::tuple(4, 32768, 32, 1, true));
  }
}

TEST(Yarn, EachFreedParameterFitsCloser) {
  const Scaling wanted = mrrope_scaling(kRotary, 4);
  const auto gap = [&](Restriction restriction) {
    return distance(restricted(wanted, restriction, kRotary, 4), wanted);
  };
  EXPECT_LT(gap(Restriction::untruncated_yarn), gap(Restriction::truncated_yarn));
  EXPECT_LT(gap(Restriction::truncated_yarn), gap(Restriction::usual_betas_yarn));
}

TEST(Yarn, RestrictingKeepsTheGainsAndIsIdempotentAndCanBeExported) {
  for (Scaling wanted :
       {tailspline_scaling(kRotary, 4.3), ntk_scaling(kRotary, 37), linear_scaling(kRotary, 4)}) {
    wanted.gains = {{1.5, 0.5}, {0.25, 2}};
    for (const Restriction restriction : kYarns) {
      const Scaling once = restricted(wanted, restriction, kRotary, 4);
      EXPECT_NE(once.factors, wanted.factors);
      EXPECT_EQ(once.gains, wanted.gains);
      EXPECT_EQ(restricted(once, restriction, kRotary, 4), once);
      EXPECT_TRUE(equivalent(nearest_yarn(kRotary, once, restriction, kLength).scaling, once));
    }
  }
}

TEST(Restriction, NamesAreThoseOfReleasedRuns) {
  std::vector<std::string_view> names = {name_of(Restriction::none),
                                         name_of(Restriction::implied_attention_factor)};
  for (const Restriction restriction : kYarns) names.push_back(name_of(restriction));
  EXPECT_THAT(names,
              testing::ElementsAre("any vector", "a fixed attention factor", "YaRN's parameters",
                                   "YaRN's parameters", "YaRN's parameters",
                                   "YaRN's factor and original length"));
}

TEST(Restriction, OtherGainsAreNotEquivalent) {
  const Scaling plain{.factors = {2}, .gains = {{1}, {1}}};
  EXPECT_TRUE(equivalent(plain, plain));
  EXPECT_FALSE(equivalent(plain, {.factors = {2}, .gains = {{1.1F}, {1}}}));
  EXPECT_FALSE(equivalent(plain, {.factors = {2}, .gains = {{1}, {NAN}}}));
}

}  // namespace
}  // namespace ropesearch
