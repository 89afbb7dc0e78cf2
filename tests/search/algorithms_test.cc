// One contract for every algorithm, on noisy synthetic objectives whose optimum is known.
#include <cmath>
#include <numeric>

#include "eval/tasks/random.h"
#include "search/algorithms/algorithm.h"
#include "search/space/curve.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

using testing::AllOf;
using testing::Each;
using testing::Ge;
using testing::Le;

constexpr int64_t kSeeds = 5;
constexpr int64_t kEvaluations = 400;

Extension random_extension(Random& random) {
  const Rotary rotary{random.between(16, 64), std::pow(10, 3 + 3 * random.uniform()),
                      int64_t{256} << random.between(0, 5)};
  return {rotary, rotary.original_length * random.between(2, 16), no_scaling(rotary)};
}

// The mean squared difference of the log-factors.
double distance(const Scaling& one, const Scaling& other) {
  double sum = 0;
  for (size_t i = 0; i < one.factors.size(); ++i) {
    sum += std::pow(std::log(one.factors[i] / other.factors[i]), 2);
  }
  return sum / static_cast<double>(one.factors.size());
}

struct Trace {
  std::vector<Scaling> candidates;
  std::vector<double> losses;
  size_t first_generation = 0;
  std::vector<Finalist> finalists;

  const Scaling& incumbent() const { return candidates.at(finalists.at(0).candidate); }
};

Trace drive(const AlgorithmKind& kind, const Extension& extension, uint64_t seed,
            int64_t evaluations, const std::function<double(const Scaling&)>& loss) {
  const auto algorithm = kind.make(extension, kind.samples, seed);
  Trace trace;
  while (std::ssize(trace.candidates) < evaluations) {
    const Generation generation = algorithm->ask();
    if (trace.candidates.empty()) trace.first_generation = generation.candidates.size();
    std::vector<double> told;
    told.reserve(generation.carried.size() + generation.candidates.size());
    for (const int64_t earlier : generation.carried) told.push_back(trace.losses.at(earlier));
    for (const Scaling& candidate : generation.candidates) {
      if (std::ssize(trace.candidates) == evaluations) break;
      trace.candidates.push_back(candidate);
      trace.losses.push_back(told.emplace_back(loss(candidate)));
    }
    algorithm->tell(told);
  }
  trace.finalists = algorithm->finalists();
  return trace;
}

class Contract : public testing::TestWithParam<std::string> {
 protected:
  static const AlgorithmKind& kind() { return find_algorithm(GetParam()); }

  // A scaling that the algorithm's space holds, and that it does not start from.
  static Scaling optimum(const Extension& extension) {
    const double ratio = extension.ratio();
    const Rotary& rotary = extension.rotary;
    const double critical = std::ceil(rotary.pair_with_turns(3));
    const auto pairs = static_cast<double>(rotary.pairs);
    if (GetParam() == "auto") return curve_scaling(extension, {1.5, 2, -1.5, 2, 1, 0});
    if (GetParam() == "longrope") {
      return make_scaling(rotary, [&](double pair) { return 1 + (ratio - 1) * pair / pairs; });
    }
    return make_scaling(rotary, [&](double pair) {
      if (pair < critical) return std::pow(1.1 * ratio, pair / critical);
      return ratio * (1.1 + 0.8 * (pair - critical) / (pairs - critical));
    });
  }
};

TEST_P(Contract, KeepsItsBoundsWhenTheLossPushesPastThem) {
  for (int64_t seed = 0; seed < kSeeds; ++seed) {
    Random random(seed, "bounds");
    const Extension extension = random_extension(random);
    const double most = (GetParam() == "longrope" ? 1.25 : 2) * extension.ratio();
    const std::vector<NamedScaling> forms = closed_forms(extension);
    for (const double push : {-1, 1}) {
      const auto loss = [&](const Scaling& scaling) {
        return push * std::reduce(scaling.factors.begin(), scaling.factors.end(),
                                  100 * scaling.attention_factor);
      };
      for (const Scaling& one : drive(kind(), extension, seed, kEvaluations, loss).candidates) {
        // The closed forms enter as they are, and dynamic NTK goes far past the ratio.
        if (std::ranges::count(forms, one, &NamedScaling::scaling) > 0) continue;
        ASSERT_EQ(std::ssize(one.factors), extension.rotary.pairs);
        ASSERT_THAT(one.factors, Each(AllOf(Ge(1), Le(most + 1e-4))));
        ASSERT_GE(one.attention_factor, 0.5);
        ASSERT_TRUE(GetParam() == "auto" || std::ranges::is_sorted(one.factors));
      }
    }
  }
}

TEST_P(Contract, ApproachesTheOptimumThroughNoise) {
  for (int64_t seed = 0; seed < kSeeds; ++seed) {
    Random random(seed, "optimum");
    const Extension extension = random_extension(random);
    const Scaling best = optimum(extension);
    const auto exact = [&](const Scaling& scaling) { return distance(scaling, best); };
    const Trace start = drive(kind(), extension, seed, 3, exact);
    const double first = std::ranges::min(start.losses);
    const auto noisy = [&](const Scaling& scaling) {
      return exact(scaling) + 0.02 * first * random.normal();
    };
    const int64_t evaluations = kind().paper_evaluations.value_or(kEvaluations);
    // LongRoPE moves each factor only between its neighbours, which is slow with many pairs.
    const double share = GetParam() == "longrope" ? 0.6 : 0.3;
    EXPECT_LT(exact(drive(kind(), extension, seed, evaluations, noisy).incumbent()), share * first)
        << "seed " << seed;
  }
}

TEST_P(Contract, NamesNoFailedCandidateAndStillImproves) {
  for (int64_t seed = 0; seed < kSeeds; ++seed) {
    Random random(seed, "failures");
    const Extension extension = random_extension(random);
    const Scaling best = optimum(extension);
    const Trace trace = drive(kind(), extension, seed, kEvaluations, [&](const Scaling& scaling) {
      return random.chance(0.3) ? NAN : distance(scaling, best);
    });
    ASSERT_THAT(std::ssize(trace.finalists), AllOf(Ge(1), Le(kMostFinalists)));
    for (const Finalist& finalist : trace.finalists) {
      EXPECT_FALSE(std::isnan(trace.losses.at(finalist.candidate)));
    }
    const auto first = std::span(trace.losses).first(trace.first_generation);
    EXPECT_LT(distance(trace.incumbent(), best), first[ranking(first).front()]);
  }
}

TEST_P(Contract, HasNoFinalistWhenEveryCandidateFails) {
  Random random(0, "all fail");
  const auto fail = [](const Scaling&) { return NAN; };
  EXPECT_TRUE(drive(kind(), random_extension(random), 0, 100, fail).finalists.empty());
}

TEST_P(Contract, ProposalsDependOnTheSeedAndNotOnTheBudget) {
  Random random(0, "replay");
  const Extension extension = random_extension(random);
  const auto proposals = [&](uint64_t seed, int64_t evaluations) {
    const auto loss = [&](const Scaling& scaling) { return distance(scaling, optimum(extension)); };
    std::vector<Scaling> all = drive(kind(), extension, seed, evaluations, loss).candidates;
    all.resize(101);
    return all;
  };
  EXPECT_EQ(proposals(1, 101), proposals(1, 200));
  EXPECT_NE(proposals(1, 101), proposals(2, 101));
}

TEST_P(Contract, TriesAnEarlierResultFirst) {
  Random random(0, "init");
  Extension extension = random_extension(random);
  extension.init = optimum(extension);
  const Scaling first = kind().make(extension, 1, 0)->ask().candidates.front();
  EXPECT_NEAR(first.factors.back(), extension.init->factors.back(), 0.006);
}

INSTANTIATE_TEST_SUITE_P(Each, Contract, testing::Values("auto", "longrope", "longrope2"),
                         [](const auto& test) { return test.param; });

const Rotary kLlama3{64, 5e5, 8192};
const Extension kLlama3To128k{kLlama3, 131072, no_scaling(kLlama3)};

TEST(LongRope, FortyRoundsAreThePapersCandidates) {
  const auto algorithm = kLongRope.make(kLlama3To128k, 5, 0);
  int64_t total = 0;
  for (int round = 0; round <= 40; ++round) {
    const Generation generation = algorithm->ask();
    EXPECT_EQ(generation.first_sample, 0);
    EXPECT_EQ(generation.carried.size(), round == 0 ? 0 : 32);
    total += std::ssize(generation.candidates);
    algorithm->tell(std::vector<double>(64));
  }
  EXPECT_EQ(total, 1344);
}

TEST(LongRope2, CriticalPairsSpanThePapersRangeForLlama3) {
  std::vector<int64_t> critical;
  for (const Scaling& seed : kLongRope2.make(kLlama3To128k, 10, 0)->ask().candidates) {
    critical.push_back(std::ranges::find(seed.factors, seed.factors.back()) - seed.factors.begin());
  }
  EXPECT_EQ(std::ranges::min(critical), 24);
  EXPECT_EQ(std::ranges::max(critical), 35);
}

TEST(Auto, EveryGenerationHasNewSamples) {
  const auto algorithm = kAuto.make(kLlama3To128k, 3, 0);
  for (const int64_t expected : {0, 3, 6}) {
    const Generation generation = algorithm->ask();
    EXPECT_EQ(generation.first_sample, expected);
    algorithm->tell(std::vector<double>(generation.candidates.size()));
  }
}

TEST(Stretch, RaisesTheFactorsByTheRatioOfTheLogRatios) {
  const Rotary rotary{3, 1e4, 100};
  const Extension extension{rotary, 1600, no_scaling(rotary)};
  const Scaling earlier{{1, 2, 4}, 8, 1.5};
  EXPECT_EQ(stretch(earlier, 400, extension), (Scaling{{1, 4, 16}, 0, 2.25}));
  EXPECT_EQ(stretch(earlier, 100, extension), std::nullopt);
}

}  // namespace
}  // namespace ropesearch
