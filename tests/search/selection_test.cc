// Races, the budget that pays for them, and the verdict's statistics.
#include <cmath>

#include "search/stages/budget.h"
#include "search/stages/difference.h"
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

// Llama-3-8B, from its published shape.
const Rotary kLlama3{64, 5e5, 8192};
const Extension kLlama3To128k{.rotary = kLlama3,
                              .target_length = 131072,
                              .folded = no_scaling(kLlama3),
                              .windows = {{8192, no_scaling(kLlama3)}},
                              .gains = std::vector<FoldableGains>(32)};
const Costs kCosts({.full_layers = 32, .attention_width = 8192, .active_parameters = 6.98e9},
                   int64_t{4096} * 128256, 131072);

Workload work_of(const Settings& settings, Method method = Method::gradients) {
  return {settings, kLlama3To128k, method, kCosts, {1200, 1200, 24}};
}

// By hand: 2 * 131072 * (6.98e9 + 0.525e9) of products, and 32 * 8192 * 131072^2 of attention.
TEST(Costs, APassIsItsProductsAndItsAttention) {
  EXPECT_NEAR(kCosts.pass_flops(), 1.967e15 + 4.504e15, 0.002e15);
  EXPECT_NEAR(kCosts.of({.context = {std::vector<Token>(131072)}, .sums = {{1, 131072}}}), 1, 1e-4);
}

// A row at the end takes 15.01e9 of products and 68.72e9 of attention.
TEST(Costs, AKeptContextCountsWhenItIsReadAndNotWhenItIsAsked) {
  PassInput input{.context = {std::vector<Token>(131072), no_scaling(kLlama3), {130000}}};
  EXPECT_NEAR(kCosts.of(input), 1 - 0.1377 / 6.471, 1e-3);
  EXPECT_EQ(tokens_run(input), 131072);
  input.branches = {{130500, std::vector<Token>(513)}};
  const double asked = kCosts.of(input);
  EXPECT_NEAR(asked, 512 * 83.73e9 / 6.471e15, 1e-4);
  EXPECT_EQ(tokens_run(input), 513);
  input.reference = no_scaling(kLlama3);
  EXPECT_NEAR(kCosts.of(input), 2 * asked, 1e-6);
  input.outputs.gradient = true;
  EXPECT_NEAR(kCosts.of(input), 4 * asked, 0.3 * asked);
}

TEST(Budget, TheDefaultForAn8bModelAt128kIsAtMost100PassesWithItsVerdict) {
  const Settings settings;
  const double passes =
      plan_budget(work_of(settings), {}).passes +
      verdict_passes(work_of(settings), kDefaultHoldoutSamples, kDefaultHoldoutPasses);
  EXPECT_LE(passes, 100);
  EXPECT_GT(passes, 90);
}

TEST(Budget, ThePapersAlgorithmsDefaultToThePapersCandidatesAndTakeNoSteps) {
  EXPECT_EQ(plan_budget(work_of({&kLongRope}, Method::paper), {}).evaluations, 1344);
  const Budget budget = plan_budget(work_of({&kLongRope2}, Method::paper), {});
  EXPECT_EQ(budget.evaluations, 1408);
  EXPECT_EQ(budget.steps + budget.gain_steps, 0);
}

TEST(Budget, BothLimitsHoldAndOneOfThemBinds) {
  Random random(0, "limits");
  for (int i = 0; i < 200; ++i) {
    const Settings settings{.samples = random.between(1, 4)};
    const Workload work = work_of(settings, static_cast<Method>(random.between(0, 4)));
    const Limits limits{random.between(1, 500), random.between(60, 2000)};
    const Budget budget = plan_budget(work, limits);
    EXPECT_LE(budget.evaluations, limits.max_evals);
    EXPECT_LE(budget.passes, limits.max_passes);
    EXPECT_TRUE(budget.evaluations == limits.max_evals ||
                budget_for(work, budget.evaluations + 1).passes > limits.max_passes);
  }
}

TEST(Budget, TooFewPassesAreRefused) {
  EXPECT_THAT([] { plan_budget(work_of({}), {.max_passes = 3}); }, Refuses("--max-passes"));
}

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
      paired_difference(std::array{11., 22., 36.}, {{10., 20., 30.}}, independent_units(3));
  EXPECT_DOUBLE_EQ(difference.mean, 3);
  EXPECT_NEAR(difference.low, 3 - 4.302653 * std::sqrt(7.0 / 3), 1e-5);
  EXPECT_NEAR(difference.high, 3 + 4.302653 * std::sqrt(7.0 / 3), 1e-5);
}

// Of 200 trials, the share that the verdict calls better or worse. A context's difference is `lead`
// standard errors, plus its document's effect and its own, which vary equally.
double share_decided(int64_t documents, int64_t contexts, double lead) {
  constexpr int kTrials = 200;
  std::vector<std::string> names;
  for (int64_t i = 0; i < contexts; ++i) names.push_back(std::to_string(i % documents));
  const double error =
      std::sqrt(1 / static_cast<double>(documents) + 1 / static_cast<double>(contexts));
  int decided = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    Random random(0, "verdict", trial);
    std::vector<double> of_document(documents);
    for (double& effect : of_document) effect = random.normal();
    std::vector<double> first;
    std::vector<double> second;
    for (int64_t i = 0; i < contexts; ++i) {
      second.push_back(30 + 10 * random.uniform());
      first.push_back(second.back() - lead * error + of_document[i % documents] + random.normal());
    }
    const std::string_view said =
        judgement(paired_difference(first, second, choose_units(names, kLeastComparedDocuments)));
    decided += (lead == 0 ? said != "no clear difference" : said == "better") ? 1 : 0;
  }
  return static_cast<double>(decided) / kTrials;
}

TEST(Verdict, EqualScalingsAreSeldomToldApartHoweverFewTheDocuments) {
  for (const int64_t documents : {1, 2, 4, 8, 16})
    EXPECT_LE(share_decided(documents, 16, 0), 0.08) << documents;
  EXPECT_LE(share_decided(4, 5, 0), 0.08);
}

TEST(Verdict, ThreeStandardErrorsAreMostlyFound) {
  for (const int64_t documents : {1, 8, 16}) EXPECT_GE(share_decided(documents, 16, 3), 0.7);
  // Four documents leave three degrees of freedom, at which Student's test has a power of 53%.
  EXPECT_GE(share_decided(4, 16, 3), 0.45);
}

// Sixteen one-token answers, so that an eighth is the mean of answers i and i + 8.
TEST(Verdict, OneSampleDecidesOnlyIfItsFactsAgree) {
  Sample sample{.kinds = std::vector<std::string>(16, "number")};
  sample.input.branches.assign(16, {0, {1, 2}});
  const auto against_zero = [&](double even, double odd) {
    PassResult first{std::vector<double>(kParts)};
    for (int i = 0; i < 16; ++i) first.branches.push_back({i % 2 == 0 ? even : odd});
    return difference_within(sample, first, {first.sums, std::vector<BranchResult>(16)},
                             {{0, 0, 1}});
  };
  const Difference sure = against_zero(1, 3);
  EXPECT_NEAR(sure.low, 2 - 2.364624 * std::sqrt(2 * 8.0 / 7 / 8), 1e-5);
  EXPECT_EQ(judgement(sure), "worse");
  EXPECT_DOUBLE_EQ(against_zero(-3, 7).mean, 2);
  EXPECT_EQ(judgement(against_zero(-3, 7)), "no clear difference");
}

TEST(Verdict, RepetitionRisesOnlyIfItDoesSoClearlyAndByMuch) {
  const auto against_plain = [](const std::vector<double>& shares) {
    return compare_repetition(shares, std::array{0.02, 0.03, 0.04});
  };
  const Repetition risen = against_plain({0.030, 0.041, 0.049});
  EXPECT_TRUE(risen.rises);
  EXPECT_NEAR(risen.untouched, 0.03, 1e-12);
  EXPECT_NEAR(risen.with_gains, 0.04, 1e-12);
  EXPECT_FALSE(against_plain({0.021, 0.031, 0.041}).rises);
  EXPECT_FALSE(against_plain({0.010, 0.080, 0.030}).rises);
}

TEST(Verdict, OnlyAWholeIntervalDecides) {
  EXPECT_EQ(judgement({-2, -3, -1}), "better");
  EXPECT_EQ(judgement({2, 1, 3}), "worse");
  EXPECT_EQ(judgement({-2, -5, 1}), "no clear difference");
  EXPECT_EQ(judgement(paired_difference({{1.}}, {{2.}}, independent_units(1))),
            "no clear difference");
  EXPECT_EQ(judgement(paired_difference({{1., NAN}}, {{2., 2.}}, independent_units(2))),
            "no clear difference");
}

}  // namespace
}  // namespace ropesearch
