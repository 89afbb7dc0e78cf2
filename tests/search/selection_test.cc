// Races, the budget that pays for them, and the verdict's statistics.
#include <cmath>

#include "search/stages/budget.h"
#include "search/stages/verdict.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

using testing::ElementsAre;

// Trial i has the one factor i, and losses[i][round] in each round.
std::vector<std::string> finish(const std::vector<std::vector<double>>& losses) {
  std::vector<Trial> trials(losses.size());
  for (size_t i = 0; i < losses.size(); ++i) {
    trials[i] = {std::to_string(i), {{static_cast<float>(i)}}};
  }
  const auto mean_losses = [&](std::span<const Scaling> scalings, int64_t samples) {
    std::vector<double> means;
    for (const Scaling& one : scalings) {
      means.push_back(losses[static_cast<size_t>(one.factors[0])].at(samples - 1));
    }
    return means;
  };
  std::vector<std::string> names;
  for (const Trial& one : race(trials, {{4, 1}, {2, 2}}, mean_losses)) {
    names.push_back(one.name);
  }
  return names;
}

TEST(Race, TheIncumbentReachesTheLastRoundAndCanLoseIt) {
  EXPECT_THAT(finish({{4, 1}, {3}, {1, 2}, {2}}), ElementsAre("0", "2", "3", "1"));
  EXPECT_THAT(finish({{4, 3}, {3}, {1, 2}, {2}}), ElementsAre("2", "0", "3", "1"));
}

TEST(Race, AFailedTrialComesLast) {
  EXPECT_THAT(finish({{NAN}, {3}, {1, NAN}, {2, 9}}), ElementsAre("3", "2", "1", "0"));
}

TEST(Race, PassesCountEachSampleOnce) {
  EXPECT_EQ(passes_in({{5, 2}, {3, 4}, {2, 8}}), 10 + 6 + 8);
}

const Rotary kLlama3{64, 5e5, 8192};
const Extension kLlama3To128k{kLlama3, 131072, no_scaling(kLlama3)};

TEST(Budget, TheDefaultForAn8bModelAt128kIsAtMost360Passes) {
  const double passes = plan_budget({}, {}, kLlama3To128k).passes(kLlama3To128k);
  EXPECT_LE(passes, 360);
  EXPECT_GT(passes, 345);
}

TEST(Budget, ThePapersAlgorithmsDefaultToThePapersCandidates) {
  EXPECT_EQ(plan_budget({&kLongRope}, {}, kLlama3To128k).evaluations, 1344);
  EXPECT_EQ(plan_budget({&kLongRope2}, {}, kLlama3To128k).evaluations, 1408);
}

TEST(Budget, BothLimitsHold) {
  Random random(0, "limits");
  for (int i = 0; i < 200; ++i) {
    const Settings settings{.samples = random.between(1, 4)};
    const Limits limits{random.between(1, 500), random.between(60, 2000)};
    const Budget budget = plan_budget(settings, limits, kLlama3To128k);
    EXPECT_LE(budget.evaluations, limits.max_evals);
    EXPECT_LE(budget.passes(kLlama3To128k), limits.max_passes);
  }
}

TEST(Budget, TooFewPassesAreRefused) {
  EXPECT_THAT([] { plan_budget({}, {.max_passes = 3}, kLlama3To128k); }, Refuses("--max-passes"));
}

TEST(Budget, QuestionsCount) {
  const BranchTokens half{131072 / 2, 8192 / 2};
  const Budget budget = plan_budget({}, {}, kLlama3To128k, half);
  EXPECT_LE(budget.passes(kLlama3To128k), 240);
  EXPECT_GT(budget.passes(kLlama3To128k), 225);
}

Units contexts(size_t count) { return choose_units(std::vector<std::string>(count, "a book")); }

// Eight documents have the differences 1 to 8: a variance of 6, and t(7) = 2.364624 from a table.
TEST(Verdict, MoreContextsOfTheSameDocumentsNarrowNoInterval) {
  std::vector<std::string> documents;
  std::vector<double> differences;
  for (int round = 0; round < 4; ++round) {
    for (int document = 1; document <= 8; ++document) {
      documents.push_back(std::to_string(document));
      differences.push_back(document);
    }
    const Difference found = paired_difference(differences, std::vector<double>(documents.size()),
                                               choose_units(documents));
    EXPECT_NEAR(found.high, 4.5 + 2.364624 * std::sqrt(6.0 / 8), 1e-5);
  }
}

// The differences are 1, 2 and 6: a mean of 3, a variance of 7, and t(2) = 4.302653 from a table.
TEST(Verdict, TheIntervalIsStudents) {
  const Difference difference =
      paired_difference(std::array{11., 22., 36.}, {{10., 20., 30.}}, contexts(3));
  EXPECT_DOUBLE_EQ(difference.mean, 3);
  EXPECT_NEAR(difference.low, 3 - 4.302653 * std::sqrt(7.0 / 3), 1e-5);
  EXPECT_NEAR(difference.high, 3 + 4.302653 * std::sqrt(7.0 / 3), 1e-5);
}

TEST(Verdict, OnlyAWholeIntervalDecides) {
  EXPECT_EQ(judgement({-2, -3, -1}), "better");
  EXPECT_EQ(judgement({2, 1, 3}), "worse");
  EXPECT_EQ(judgement({-2, -5, 1}), "no clear difference");
  EXPECT_EQ(judgement(paired_difference({{1.}}, {{2.}}, contexts(1))), "no clear difference");
  EXPECT_EQ(judgement(paired_difference({{1., NAN}}, {{2., 2.}}, contexts(2))),
            "no clear difference");
}

}  // namespace
}  // namespace ropesearch
