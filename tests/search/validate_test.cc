// The acceptance tasks' items, and the statistics over them.
#include <nlohmann/json.hpp>

#include "eval/acceptance/items.h"
#include "eval/text/corpus.h"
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
  // Seeded items of many lengths and depths.
  static void for_items(
      bool without_fact,
      const std::function<void(const Draft&, const Layout&, const Item&)>& check) {
    for (int64_t index = 0; index < 12; ++index) {
      Random random(1, "items", index);
      const Layout layout{random.between(700, 1500), static_cast<double>(index % 5) / 4,
                          without_fact};
      const Draft draft = all_tasks()[GetParam()].draft({index, layout.depth, 8}, random);
      const std::optional<Item> item = lay_out(draft, layout, book(), tokenizer(), random);
      if (!item) FAIL() << "it does not fit";
      check(draft, layout, *item);
    }
  }
};

TEST_P(EachTask, HoldsItsAnswerOnceAtTheDepthInTheExactLength) {
  for_items(false, [](const Draft& draft, const Layout& layout, const Item& item) {
    const std::span<const Token> tokens = item.sample.input.context.tokens;
    ASSERT_EQ(std::ssize(tokens), layout.length);
    const Tokens fact = tokenizer().encode(draft.fact);
    EXPECT_THAT(draft.fact, HasSubstr(draft.value));
    EXPECT_THAT(draft.answer, HasSubstr(draft.value));
    const auto context =
        tokens.first(tokens.size() - tokenizer().encode(draft.question + draft.answer).size());
    EXPECT_EQ(occurrences(context, fact), 1);
    EXPECT_TRUE(std::ranges::equal(context.subspan(item.fact_begin, fact.size()), fact));
    const double depth =
        static_cast<double>(item.fact_begin) / static_cast<double>(context.size() - fact.size());
    EXPECT_NEAR(depth, layout.depth, 0.08);
  });
}

TEST_P(EachTask, ScoresOnlyItsAnswer) {
  for_items(false, [](const Draft& draft, const Layout& layout, const Item& item) {
    EXPECT_FALSE(draft.question.ends_with(' '));
    EXPECT_THAT(draft.question, Not(HasSubstr(draft.value)));
    const Tokens answer = tokenizer().encode(draft.answer);
    EXPECT_THAT(item.sample.input.sums[kNeedle],
                testing::ElementsAre(layout.length - std::ssize(answer), layout.length));
    EXPECT_EQ(item.sample.scored_tokens(kText) + item.sample.scored_tokens(kShortText), 0);
    Tokens choices = answer;
    EXPECT_TRUE(item.matches(choices));
    ++choices.back();
    EXPECT_FALSE(item.matches(choices));
  });
}

TEST_P(EachTask, HasNoAnswerWithoutItsFact) {
  for_items(true, [](const Draft& draft, const Layout& layout, const Item& item) {
    ASSERT_EQ(std::ssize(item.sample.input.context.tokens), layout.length);
    const auto prompt =
        std::span(item.sample.input.context.tokens).first(item.sample.input.sums[kNeedle][0]);
    EXPECT_EQ(occurrences(prompt, tokenizer().encode(draft.value)), 0);
    EXPECT_EQ(occurrences(prompt, tokenizer().encode(" " + draft.value)), 0);
  });
}

INSTANTIATE_TEST_SUITE_P(, EachTask, testing::Range(size_t{0}, all_tasks().size()));

TEST(Items, AChatTemplateGoesAroundTheContext) {
  Random random(0, "chat");
  const Draft draft = all_tasks()[0].draft({}, random);
  const Tokens tokens =
      lay_out(draft, {200, 0, false, {"User:", "\nBot:"}}, book(), tokenizer(), random)
          .value_or(Item{})
          .sample.input.context.tokens;
  ASSERT_EQ(tokens.size(), 200);
  EXPECT_EQ(occurrences(tokens, tokenizer().encode("User:" + draft.fact)), 1);
  EXPECT_EQ(occurrences(tokens, tokenizer().encode("\nBot:" + draft.question + draft.answer)), 1);
  EXPECT_FALSE(lay_out(draft, {40}, book(), tokenizer(), random));
}

TEST(Ruler, TheAnswerIsAllOutputsAfterThePrefix) {
  const TempFolder folder;
  const fs::path file = folder.write(
      "a.jsonl", R"({"input": "Text.", "answer_prefix": " They are ", "outputs": ["12", "34"]})");
  const Sample sample = read_ruler(file, {}, tokenizer()).at(0).sample;
  EXPECT_EQ(sample.input.context.tokens, tokenizer().encode("Text. They are 12, 34"));
  EXPECT_EQ(sample.input.sums[kNeedle][0], tokenizer().encode("Text. They are").size());
  folder.write("a.jsonl",
               "\n"
               R"({"input": "Text.", "outputs": "12"})");
  EXPECT_THAT([&] { read_ruler(file, {}, tokenizer()); },
              Refuses("a.jsonl:2: expected \"outputs\""));
}

// The bounds are the roots of (p - k / n)^2 = 1.96^2 p (1 - p) / n.
TEST(Statistics, WilsonsIntervalSolvesItsEquation) {
  EXPECT_THAT(Tally({0, 20}).interval(),
              Pair(DoubleNear(0, 1e-9), DoubleNear(3.8415 / 23.8415, 1e-4)));
  const auto [low, high] = Tally{42, 50}.interval();
  for (const double p : {low, high})
    EXPECT_NEAR(std::pow(p - 0.84, 2), 3.8415 * p * (1 - p) / 50, 1e-6);
  EXPECT_LT(low, high);
}

TEST(Statistics, TheEffectiveLengthEndsAtTheFirstMiss) {
  EXPECT_EQ(effective_length({{1, {20, 20}}, {2, {17, 20}}, {4, {16, 20}}, {8, {20, 20}}}, 1), 2);
  EXPECT_EQ(effective_length({{1, {16, 20}}, {2, {20, 20}}}, 1), 0);
  EXPECT_EQ(effective_length({{1, {16, 20}}, {2, {20, 20}}}, 0.9), 2);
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
