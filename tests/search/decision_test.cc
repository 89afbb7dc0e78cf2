// The decision on a verdict, and on a validation's counts.
#include "search/results/decide.h"
#include "search/validate/assess.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// The winner clearly leads YaRN, and finds as many facts as the untouched model in its window.
Result sound_search() {
  const Comparison winner{
      .name = kSearched, .loss = 2, .parts = {1, 1, 0.3}, .facts = {90, 100}, .short_cost = 2};
  const Comparison yarn{.name = "yarn",
                        .loss = 3,
                        .parts = {1, 1, 0.9},
                        .difference = {-1, -1.5, -0.5},
                        .facts = {40, 100}};
  return {.settings = {.target_length = 4096, .objective = "mixed"},
          .verdict = Verdict{
              .samples = 4, .rows = {winner, yarn}, .in_window = Comparison{.facts = {95, 100}}}};
}

Decision decide_after(const std::function<void(Verdict&)>& change) {
  Result result = sound_search();
  if (result.verdict) change(*result.verdict);
  return decide(result);
}

TEST(SearchDecision, IsReadyOnlyIfRetrievalKeepsUpWithTheOwnWindow) {
  EXPECT_EQ(headline(decide(sound_search())), "Ready to serve up to 4096 tokens.");
  const std::function<void(Verdict&)> flaws[] = {
      [](Verdict& verdict) { verdict.rows[0].facts.right = 80; },
      [](Verdict& verdict) { verdict.rows[0].short_cost = 11; },
      [](Verdict& verdict) { verdict.rows[0].short_cost = NAN; },
      [](Verdict& verdict) { verdict.samples = 2; },
      [](Verdict& verdict) {
        verdict.in_window = {.facts = {30, 100}};
      },
      [](Verdict& verdict) { verdict.in_window.reset(); }};
  for (const auto& flaw : flaws) EXPECT_EQ(decide_after(flaw).outcome, Outcome::better);
  EXPECT_EQ(decide_after([](Verdict& verdict) { verdict.rows[0].loss = NAN; }).outcome,
            Outcome::not_ready);
  EXPECT_EQ(decide({}).outcome, Outcome::unfinished);
}

TEST(SearchDecision, ALowerMixedLossAloneIsNoGain) {
  const auto outcome = [](int64_t right, double answer_loss, double high) {
    return decide_after([&](Verdict& verdict) {
             verdict.rows[0].facts.right = right;
             verdict.rows[0].parts[kNeedle] = answer_loss;
             verdict.rows[1].difference.high = high;
           })
        .outcome;
  };
  EXPECT_EQ(outcome(50, 0.8, -0.5), Outcome::better);
  EXPECT_EQ(outcome(50, 1.0, -0.5), Outcome::no_gain);
  EXPECT_EQ(outcome(20, 0.8, -0.5), Outcome::no_gain);
  EXPECT_EQ(outcome(50, 0.8, 0.1), Outcome::no_gain);
}

TEST(SearchDecision, WeightsChangeOnlyForAClearGainThatDoesNotRepeat) {
  const auto chosen = [](double low, bool repeats) {
    return decide_after([&](Verdict& verdict) {
             Comparison gains = verdict.rows[0];
             gains.name = kWithGains;
             gains.difference = {0.1, low, 0.3};
             verdict.rows.push_back(gains);
             verdict.repetition = {.rises = repeats};
           })
        .scaling;
  };
  EXPECT_EQ(chosen(0.01, false), kWithGains);
  EXPECT_EQ(chosen(-0.01, false), kSearched);
  EXPECT_EQ(chosen(0.01, true), kSearched);
}

// Each item has a context of its own. `wrong` is asked with its number and its depth's.
Cell cell_of(int items, int depths, const std::function<bool(int, int)>& wrong) {
  Cell cell;
  for (int item = 0; item < items; ++item) {
    const bool right = !wrong(item, item % depths);
    cell.tally.add(right);
    cell.by_depth[(item % depths) / (depths - 1.0)].add(right);
    cell.by_context.emplace_back().add(right);
    cell.documents.emplace_back();
  }
  return cell;
}

Cell scoring(int right, int items, int depths = 5) {
  return cell_of(items, depths, [&](int item, int) { return item >= right; });
}

// Six tasks that hold at 256, 512 and 1024 under one scaling.
class Gates : public testing::Test {
 protected:
  void SetUp() override {
    request.lengths = {256, 512, 1024};
    request.required_length = 1024;
    found = {.finished = true, .window = 256, .short_loss = 1, .subjects = {{"model"}, {"s"}}};
    found.scored_text = true;
    subject().spec.supported_length = 1024;
    subject().short_factors.loss = subject().long_factors.loss = 1;
    for (const char* name : {"a", "b", "c", "d", "e", "f"})
      found.tasks.push_back({name, false, scoring(20, 20)});
    fill(scoring(20, 20));
  }

  void fill(const Cell& cell) {
    for (const TaskFindings& task : found.tasks) {
      for (const int64_t length : request.lengths) subject().cells[task.name][length] = cell;
    }
  }
  Subject& subject() { return found.subjects[1]; }
  Assessment run() { return assess(subject(), found, request); }

  ValidateRequest request;
  Validation found;
};

TEST_F(Gates, OneTaskHoldsBackTheLengthWhateverTheOthersScore) {
  subject().cells["c"][1024] = scoring(17, 20);
  EXPECT_THAT(run().failures, IsEmpty());
  EXPECT_EQ(run().decision.length, 1024);
  subject().cells["c"][1024] = scoring(16, 20);
  EXPECT_THAT(run().failures, ElementsAre(HasSubstr("c fails at 1024: 16 of 20")));
  EXPECT_EQ(run().decision.outcome, Outcome::not_ready);
  request.required_length.reset();
  EXPECT_EQ(headline(run().decision), "Ready to serve up to 512 tokens.");
  subject().cells["a"][512] = scoring(0, 20);
  EXPECT_EQ(run().effective_length, 256);
  EXPECT_EQ(run().decision.outcome, Outcome::not_ready);
}

TEST_F(Gates, OneDepthThatIsLostFailsThoughTheTaskScoresNinetyPercent) {
  request.depths = 10;
  found.tasks[0].short_control = scoring(40, 40, 10);
  subject().cells["a"][1024] = scoring(36, 40, 10);
  EXPECT_THAT(run().failures, IsEmpty());
  subject().cells["a"][1024] = cell_of(40, 10, [](int, int depth) { return depth == 0; });
  EXPECT_THAT(run().failures, ElementsAre(HasSubstr("0 of 4 are right at the depth of 0%")));
}

TEST_F(Gates, TooFewItemsOrContextsOrDepthsDecideNothing) {
  Cell one_context = scoring(20, 20);
  one_context.by_context = {one_context.tally};
  one_context.documents = {"a book"};
  request.depths = 12;
  for (const Cell& cell : {scoring(9, 9), scoring(11, 11), one_context}) {
    fill(cell);
    EXPECT_THAT(run().failures, ElementsAre(HasSubstr("too few to decide")));
  }
  fill(scoring(12, 12));
  EXPECT_THAT(run().failures, IsEmpty());
}

TEST_F(Gates, ALossThatIsNotFiniteFailsWithNoGateAskedFor) {
  request.required_length.reset();
  subject().loss_by_position = {1, 2};
  EXPECT_THAT(run().failures, IsEmpty());
  for (double* loss : {&subject().loss_by_position[1], &subject().long_factors.loss,
                       &subject().cells["f"][512].answer_loss.emplace(), &found.short_loss}) {
    for (const double bad : {double{NAN}, double{INFINITY}}) {
      const double before = std::exchange(*loss, bad);
      EXPECT_THAT(run().failures, ElementsAre(HasSubstr("not a finite number")));
      EXPECT_EQ(run().decision.outcome, Outcome::not_ready);
      *loss = before;
    }
  }
}

TEST_F(Gates, AHighShortCostIsNotReadyThoughNoGateFails) {
  subject().long_factors.loss = 1.2;
  EXPECT_THAT(run().failures, IsEmpty());
  EXPECT_EQ(run().decision.obstacle, Obstacle::short_loss);
  request.max_short_loss = 25;
  EXPECT_EQ(run().decision.outcome, Outcome::ready);
}

}  // namespace
}  // namespace ropesearch
