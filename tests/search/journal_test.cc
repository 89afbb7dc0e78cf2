// The journal, and the scheduler that fills it.
#include <cmath>
#include <latch>

#include "eval/io/hash.h"
#include "search/run/scheduler.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class JournalTest : public testing::Test {
 protected:
  Journal open() {
    return {path_, [this](const std::string& message) { messages_.push_back(message); }};
  }

  // Five passes, of which the n-th has the loss n / 3.
  std::string five_records() {
    Journal journal = open();
    for (uint64_t pass = 0; pass < 5; ++pass) add(journal, pass);
    return read_bytes(path_);
  }

  static void add(Journal& journal, uint64_t pass) {
    journal.add("search", "cpu", {pass, ~pass}, {{static_cast<double>(pass) / 3, 0, 0}}, 10);
  }

  static std::vector<uint64_t> passes_of(const Journal& journal) {
    std::vector<uint64_t> passes;
    for (uint64_t pass = 0; pass < 6; ++pass) {
      const PassResult* found = journal.find("cpu", {pass, ~pass});
      if (found == nullptr) continue;
      EXPECT_EQ(found->sums.at(0), static_cast<double>(pass) / 3);
      passes.push_back(pass);
    }
    return passes;
  }

  TempFolder folder_;
  fs::path path_ = folder_.path() / "journal.log";
  std::vector<std::string> messages_;
};

TEST_F(JournalTest, ACutAtAnyByteKeepsTheWholeRecordsAndTakesNewOnes) {
  const std::string bytes = five_records();
  for (size_t size = 0; size <= bytes.size(); ++size) {
    const std::string kept = bytes.substr(0, size);
    folder_.write("journal.log", kept);
    {
      Journal journal = open();
      add(journal, 5);
    }
    ASSERT_EQ(std::ssize(passes_of(open())), std::ranges::count(kept, '\n') + 1) << size;
  }
  EXPECT_THAT(messages_, IsEmpty());
}

TEST_F(JournalTest, AFlippedBitCostsOnlyItsRecordAndIsReported) {
  const std::string bytes = five_records();
  const size_t begin = bytes.find('\n') + 1;
  for (size_t at = begin; bytes[at] != '\n'; ++at) {
    std::string damaged = bytes;
    damaged[at] ^= 1;
    folder_.write("journal.log", damaged);
    messages_.clear();
    ASSERT_THAT(passes_of(open()), ElementsAre(0, 2, 3, 4));
    ASSERT_THAT(messages_, ElementsAre(HasSubstr("1 damaged record")));
  }
}

TEST_F(JournalTest, ARightChecksumOnWhatIsNoRecordIsDamage) {
  std::string bytes = five_records();
  for (const std::string text : {"[]", "{", R"({"candidate": 1})", R"({"device": "other"})"}) {
    bytes += to_hex(hash_of(text)) + " " + text + "\n";
  }
  folder_.write("journal.log", bytes);
  const Journal journal = open();
  EXPECT_THAT(passes_of(journal), ElementsAre(0, 1, 2, 3, 4));
  EXPECT_THAT(journal.devices(), ElementsAre("cpu"));
  EXPECT_THAT(messages_, ElementsAre(HasSubstr("4 damaged records")));
}

TEST_F(JournalTest, TheFirstProposalUnderANumberStands) {
  const Scaling first{{1.0F / 3, 2e7F}, 4, 1.1F, 1.2F, {6, 2}};
  open().settle(0, first);
  EXPECT_EQ(open().settle(0, Scaling{{1, 1}}), first);
}

TEST_F(JournalTest, AFailedPassComesBackAsNan) {
  open().add("search", "cpu", {1, 2}, {{INFINITY, NAN, 1}}, 10);
  const Journal journal = open();
  EXPECT_THAT(journal.find("cpu", {1, 2})->sums,
              ElementsAre(testing::IsNan(), testing::IsNan(), 1));
}

using Losses = std::vector<std::vector<double>>;

Losses first_sums(const ResultTable& table) {
  Losses losses(table.size());
  for (size_t row = 0; row < table.size(); ++row) {
    for (const PassResult& result : table[row]) losses[row].push_back(result.sums.at(0));
  }
  return losses;
}

class SchedulerTest : public JournalTest {
 protected:
  // A pass's loss is `offset` plus its factor times its token. It stops after `most` passes.
  auto with_scheduler(const std::string& kind, double offset, int most, const auto& use) {
    passes_ = 0;
    const Worker worker{"the worker", [&](const PassRequest& pass) {
                          ++passes_;
                          return PassResult{{offset + double{pass.scaling.factors[0]} *
                                                          pass.input.context.tokens[0]}};
                        }};
    Journal journal = open();
    Scheduler scheduler(journal, {kind, {worker}},
                        {.should_stop = [&](double) { return passes_ >= most; }});
    return use(scheduler);
  }

  Losses score(const std::string& kind, double offset, size_t rows, int most = 100) {
    return with_scheduler(kind, offset, most, [&](Scheduler& scheduler) {
      return first_sums(scheduler.run("search", std::span(scalings_).first(rows), {&one_, &ten_}));
    });
  }

  std::vector<double> score(const std::vector<PassView>& passes) {
    return with_scheduler("cpu", 0, 100, [&](Scheduler& scheduler) {
      return first_sums({scheduler.run("search", passes)})[0];
    });
  }

  static Losses table(double offset) {
    return {{offset + 2, offset + 20}, {offset + 3, offset + 30}};
  }

  const std::vector<Scaling> scalings_ = {{{2}}, {{3}}, {{2}}};
  const PassInput one_{.context = {{1}}};
  const PassInput ten_{.context = {{10}}};
  int passes_ = 0;
};

TEST_F(SchedulerTest, ARepeatedScalingIsScoredOnce) {
  const Losses scored = score("cpu", 0, 3);
  EXPECT_EQ(scored[2], scored[0]);
  EXPECT_EQ(passes_, 4);
}

TEST_F(SchedulerTest, AListOfPassesSharesTheJournalWithATable) {
  score("cpu", 0, 1);
  EXPECT_THAT(score({{&scalings_[1], &ten_}, {&scalings_[2], &one_}}), ElementsAre(30, 2));
  EXPECT_EQ(passes_, 1);
}

TEST_F(SchedulerTest, WhateverChangesAResultMakesAnotherPass) {
  std::vector<Scaling> scalings(5, scalings_[0]);
  scalings[1].start_tokens = 1;
  scalings[2].attention_factor = 2;
  scalings[3].softmax_factor = 2;
  scalings[4].dual_chunks = {4, 1};
  std::vector<PassInput> inputs(8, one_);
  inputs[1].sums = {{1, 2}};
  inputs[2].outputs.token_losses = true;
  inputs[3].outputs.first_choices = true;
  inputs[4].branches = {{0, {1, 2, 3}}};
  inputs[5].branches = {{1, {1, 2, 3}}};
  inputs[6].branches = {{1, {1, 2, 3}, 2}};
  inputs[7].context.kept_under = scalings_[1];
  std::vector<PassView> passes;
  for (const Scaling& scaling : scalings) {
    for (const PassInput& input : inputs) passes.push_back({&scaling, &input});
  }
  score(passes);
  EXPECT_EQ(passes_, 5 * 8);
  score(passes);
  EXPECT_EQ(passes_, 0);
}

TEST_F(SchedulerTest, AStopKeepsTheFinishedRowsAndARerunDoesTheRest) {
  EXPECT_THAT([&] { score("cpu", 0, 2, 3); },
              testing::Throws<Stopped>(testing::Field(
                  &Stopped::done, testing::ResultOf(first_sums, ElementsAre(table(0)[0])))));
  EXPECT_EQ(score("cpu", 0, 2), table(0));
  EXPECT_EQ(passes_, 1);
}

// Two stages, each a call of its own.
TEST_F(SchedulerTest, AllOfARunsScoresComeFromOneKindOfDevice) {
  const auto stages = [&](const std::string& kind, double offset, int most = 100) {
    return with_scheduler(kind, offset, most, [&](Scheduler& scheduler) {
      Losses losses;
      scheduler.on_one_kind([&] {
        losses.clear();
        try {
          for (const Scaling& scaling : std::span(scalings_).first(2))
            losses.push_back(first_sums(scheduler.run("stage", {&scaling, 1}, {&one_, &ten_}))[0]);
        } catch (const Stopped&) {
          losses.emplace_back();
        }
      });
      return losses;
    });
  };
  const Losses stopped = {table(0)[0], {}};
  EXPECT_EQ(stages("cpu", 0, 2), stopped);
  EXPECT_EQ(stages("gpu", 0.5, 0), stopped);
  EXPECT_EQ(stages("gpu", 0.5), table(0.5));
  EXPECT_EQ(passes_, 4);
  EXPECT_EQ(stages("cpu", 0), table(0.5));
  EXPECT_EQ(passes_, 0);
}

TEST_F(SchedulerTest, TheOnlyWorkerIsNamedIfItHangs) {
  std::latch alarmed(1);
  const Worker stuck{"the stuck one", [&](const PassRequest&) {
                       alarmed.wait();
                       return PassResult{};
                     }};
  Journal journal = open();
  const auto abort = [&](const std::string& message) {
    EXPECT_THAT(message, HasSubstr("the stuck one"));
    if (!alarmed.try_wait()) alarmed.count_down();
  };
  Scheduler scheduler(journal, {"cpu", {stuck}}, {.abort = abort}, {.pass_timeout = 0.3});
  scheduler.run("search", std::span(scalings_).first(1), {&one_});
}

}  // namespace
}  // namespace ropesearch
