// The acceptance tasks' items, and the statistics over them.
#include <nlohmann/json.hpp>
#include <sstream>

#include "eval/acceptance/own_items.h"
#include "eval/data/corpus.h"
#include "search/report/report.h"
#include "search/validate/statistics.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Not;
using testing::Pair;
using Tokens = std::vector<Token>;

const Tokenizer& tokenizer() {
  static const Tokenizer kDemo(ROPESEARCH_SOURCE "/configs/demo/model");
  return kDemo;
}

const Tokens& book() {
  static const Tokens kText =
      tokenizer().encode(read_text(ROPESEARCH_SOURCE "/configs/demo/text/chronicle_00.txt"));
  return kText;
}

int64_t occurrences(std::span<const Token> text, const Tokens& part) {
  int64_t count = 0;
  for (size_t at = 0; at + part.size() <= text.size(); ++at)
    count += std::ranges::equal(text.subspan(at, part.size()), part) ? 1 : 0;
  return count;
}

class EachTask : public testing::TestWithParam<size_t> {
 protected:
  using Check = std::function<void(const Draft&, const ItemContext&, const Item&)>;

  // Seeded items of many lengths and depths, alone and sharing their contexts.
  static void for_items(bool without_facts, const Check& check) {
    const Task& task = all_tasks()[GetParam()];
    for (int64_t index = 0; index < 12; ++index) {
      Random random(1, "items", index);
      std::vector<double> depths(index < 6 ? 1
                                           : random.between(1, task.most_items(kDefaultNeedle)));
      for (double& depth : depths) depth = static_cast<double>(random.between(0, 4)) / 4;
      const Layout layout{random.between(700, 1500) + 300 * std::ssize(depths), without_facts};
      const std::vector<Draft> drafts = task.draft_context({index, 8}, depths, random);
      const auto context =
          lay_out(drafts, layout, task.reads_text ? book() : Tokens{}, tokenizer(), random);
      if (!context) FAIL() << "it does not fit";
      ASSERT_EQ(context->length(), layout.length);
      ASSERT_EQ(context->items.size(), depths.size());
      for (size_t i = 0; i < drafts.size(); ++i) check(drafts[i], *context, context->items[i]);
    }
  }
};

TEST_P(EachTask, HoldsItsAnswerOnceAtItsDepth) {
  for_items(false, [](const Draft& draft, const ItemContext& context, const Item& item) {
    const std::span<const Token> tokens = context.input.context.tokens;
    for (const std::string& part : draft.parts) {
      EXPECT_THAT(draft.answer, HasSubstr(part));
      EXPECT_THAT(tokenizer().decode(tokens), HasSubstr(part));
    }
    if (draft.fact.empty()) return;
    const Tokens fact = tokenizer().encode(draft.fact);
    EXPECT_THAT(draft.fact, HasSubstr(draft.value));
    EXPECT_THAT(draft.answer, HasSubstr(draft.value));
    EXPECT_EQ(occurrences(tokens, fact), 1);
    EXPECT_TRUE(std::ranges::equal(tokens.subspan(item.fact_begin, fact.size()), fact));
    const double depth =
        static_cast<double>(item.fact_begin) / static_cast<double>(tokens.size() - fact.size());
    EXPECT_NEAR(depth, draft.depth, 0.08);
  });
}

TEST_P(EachTask, AsksInABranchOfItsOwnAndScoresOnlyItsAnswer) {
  for_items(false, [](const Draft& draft, const ItemContext& context, const Item& item) {
    EXPECT_FALSE(draft.question.ends_with(' '));
    EXPECT_THAT(draft.question, Not(HasSubstr(draft.value)));
    const Branch& branch = context.input.branches.at(item.branch);
    EXPECT_EQ(branch.at, context.input.context.tokens.size());
    EXPECT_EQ(branch.tokens, tokenizer().encode(draft.question + draft.answer));
    EXPECT_EQ(branch.scored_tokens(), tokenizer().encode(draft.answer).size());
    // No other item of the context has the same question.
    const Tokens question = tokenizer().encode(draft.question);
    const auto asks = [&](const Branch& other) {
      return std::ranges::equal(std::span(other.tokens).first(other.first_scored), question);
    };
    EXPECT_EQ(std::ranges::count_if(context.input.branches, asks),
              1 + draft.decoys.size() + draft.alternatives.size());
  });
}

TEST_P(EachTask, HasNoAnswerWithoutItsFact) {
  for_items(true, [](const Draft& draft, const ItemContext& context, const Item& /*item*/) {
    EXPECT_EQ(occurrences(context.input.context.tokens, tokenizer().encode(draft.value)), 0);
    EXPECT_EQ(occurrences(context.input.context.tokens, tokenizer().encode(" " + draft.value)), 0);
  });
}

INSTANTIATE_TEST_SUITE_P(, EachTask, testing::Range(size_t{0}, all_tasks().size()));

// The words of a list, as a reader would count them.
TEST(Items, TheAnswerOfAListIsItsThreeCommonestWords) {
  for (const Task& task : all_tasks()) {
    for (int64_t seed = 0; task.name.ends_with("-words") && seed < 20; ++seed) {
      Random random(seed, "lists");
      const std::vector<Draft> drafts = task.draft_context({}, {{0.5}}, random);
      const auto context = lay_out(drafts, {random.between(400, 4000)}, {}, tokenizer(), random);
      if (!context) FAIL() << "it does not fit";
      std::istringstream text(tokenizer().decode(context->input.context.tokens));
      std::map<std::string, int> counts;
      for (std::string word; text >> word;) ++counts[word];
      int least = INT32_MAX;
      for (const std::string& part : drafts[0].parts)
        least = std::min(least, std::exchange(counts[part], 0));
      for (const auto& [word, count] : counts) EXPECT_LT(count, least) << task.name << " " << word;
    }
  }
}

TEST(Items, AnOutputScoresTheShareOfItsPartsInAnyLetterCase) {
  Item item{.parts = {"Ab", "12", "cd", "34"}};
  EXPECT_EQ(item.score("It is aB, and 0123"), 0.5);
  item.any_one = true;
  EXPECT_EQ(item.score("CD"), 1);
  EXPECT_EQ(item.score(""), 0);
}

TEST(Items, AChatTemplateGoesAroundTheContext) {
  Random random(0, "chat");
  const std::vector<Draft> drafts = all_tasks()[0].draft_context({}, {{0.0}}, random);
  const Draft& draft = drafts[0];
  const auto context =
      lay_out(drafts, {200, false, {{"User:", "\nBot:"}}}, book(), tokenizer(), random);
  if (!context) FAIL() << "it does not fit";
  const Tokens tokens = context->tokens_of(0);
  ASSERT_EQ(tokens.size(), 200);
  EXPECT_EQ(occurrences(tokens, tokenizer().encode("User:" + draft.fact)), 1);
  EXPECT_EQ(occurrences(tokens, tokenizer().encode("\nBot:" + draft.question + draft.answer)), 1);
  EXPECT_FALSE(lay_out(drafts, {40}, book(), tokenizer(), random));
}

TEST(Ruler, TheAnswerIsAllOutputsAfterThePrefix) {
  const TempFolder folder;
  const fs::path file = folder.write(
      "a.jsonl", R"({"input": "Text.", "answer_prefix": " They are ", "outputs": ["12", "34"]})");
  const ItemContext context = read_own_items(file, {}, tokenizer()).at(0);
  EXPECT_EQ(context.tokens_of(0), tokenizer().encode("Text. They are 12, 34"));
  EXPECT_EQ(context.input.branches.at(0).scored_tokens(), tokenizer().encode(" 12, 34").size());
  folder.write("a.jsonl",
               "\n"
               R"({"input": "Text.", "outputs": "12"})");
  EXPECT_THAT([&] { read_own_items(file, {}, tokenizer()); },
              Refuses("a.jsonl:2: expected \"outputs\""));
}

TEST(Ruler, AQuestionTakesAnyOneOfItsOutputsWithoutTheirSpaces) {
  const TempFolder folder;
  const auto asked = [&](const char* name, const std::string& outputs) {
    const fs::path file = folder.write(name, R"({"input": "It is", "outputs": )" + outputs + "}");
    const ItemContext context = read_own_items(file, {}, tokenizer()).at(0);
    EXPECT_EQ(context.items.at(0).alternatives + 1, context.input.branches.size());
    std::vector<Tokens> all;
    for (int64_t i = 0; i < std::ssize(context.input.branches); ++i)
      all.push_back(context.tokens_of(i));
    return all;
  };
  const auto text = [](const char* words) { return tokenizer().encode(words); };
  EXPECT_EQ(asked("a.jsonl", R"([" 12", "12 ", "12"])"), std::vector<Tokens>{text("It is 12")});
  EXPECT_EQ(asked("QA_1.jsonl", R"(["12", "a dozen"])"),
            (std::vector{text("It is 12"), text("It is a dozen")}));
}

std::pair<double, double> interval_of_lone_items(int64_t right, int64_t items) {
  std::vector<Tally> units(items, {0, 1});
  std::fill_n(units.begin(), right, Tally{1, 1});
  return accuracy_interval(units);
}

// The bounds are the roots of (p - k / n)^2 = 1.96^2 p (1 - p) / n.
TEST(Statistics, WilsonsIntervalSolvesItsEquation) {
  EXPECT_THAT(interval_of_lone_items(0, 20),
              Pair(DoubleNear(0, 1e-9), DoubleNear(3.8415 / 23.8415, 1e-4)));
  const auto [low, high] = interval_of_lone_items(42, 50);
  for (const double p : {low, high})
    EXPECT_NEAR(std::pow(p - 0.84, 2), 3.8415 * p * (1 - p) / 50, 1e-6);
  EXPECT_LT(low, high);
}

// Four units of ten, two of them all right. The variance of their mean is 1 / 12, which three lone
// items would give; t(3) = 3.182446 from a table leaves 1.138 of those.
TEST(Statistics, ItemsThatGoTogetherCountAsFewer) {
  const auto [low, high] =
      accuracy_interval(std::vector<Tally>{{10, 10}, {0, 10}, {10, 10}, {0, 10}});
  for (const double p : {low, high})
    EXPECT_NEAR(std::pow(p - 0.5, 2), 3.8415 * p * (1 - p) / 1.1379, 1e-4);
  EXPECT_GT(accuracy_interval(std::vector<Tally>(4, {5, 10})).first, low + 0.2);
  EXPECT_LT(accuracy_interval(std::vector<Tally>{{80, 80}}).first, 0.25);
}

TEST(Statistics, TheIntervalCoversTheTruthWhereUnitsDiffer) {
  Random random(0, "coverage");
  int covered = 0;
  int covered_as_lone = 0;
  for (int trial = 0; trial < 400; ++trial) {
    std::vector<Tally> units(8);
    Tally all;
    for (Tally& unit : units) {
      const double chance = random.uniform();
      while (unit.items < 10) unit.add(random.chance(chance));
      all.add(unit);
    }
    const auto covers = [](std::pair<double, double> range) {
      return range.first < 0.5 && range.second > 0.5;
    };
    covered += covers(accuracy_interval(units)) ? 1 : 0;
    covered_as_lone += covers(interval_of_lone_items(std::llround(all.right), all.items)) ? 1 : 0;
  }
  EXPECT_GT(covered, 368);
  EXPECT_LT(covered_as_lone, 320);
}

TEST(Statistics, PercentilesGoByNearestRank) {
  EXPECT_EQ(percentile({5, 1, 3}, 0.5), 3);
  EXPECT_EQ(percentile({5, 1, 3}, 0.99), 5);
}

TEST(Csv, TextStaysText) {
  EXPECT_EQ(csv_field("=1+1"), "'=1+1");
  EXPECT_EQ(csv_field("a,\"b\""), R"("a,""b""")");
  EXPECT_EQ(csv_field(-1.5), "-1.5");
  EXPECT_EQ(csv_field(NAN), "");
}

}  // namespace
}  // namespace ropesearch
