// What a search is scored on: the layout of a sample, its files, and the calibration.
#include <numeric>
#include <set>

#include "eval/tasks/control.h"
#include "eval/tasks/objective.h"
#include "eval/tasks/repetition.h"
#include "search/stages/samples.h"
#include "search/stages/searched.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

using testing::ElementsAre;
using Tokens = std::vector<Token>;

// Beyond the demo's vocabulary, so that text and needles can be told apart.
constexpr Token kFirstTextToken = 100'000;

const Tokenizer& tokenizer() {
  static const Tokenizer kDemo(ROPESEARCH_SOURCE "/configs/demo/model");
  return kDemo;
}

Tokens numbered_text(int64_t length) {
  Tokens text(length);
  std::iota(text.begin(), text.end(), kFirstTextToken);
  return text;
}

Sample sample_of(SampleRecipe recipe, int64_t index = 0) {
  Random random(0, "layout", index);
  recipe.needles = fit_needles(recipe.needles, recipe.length, tokenizer());
  return make_sample(recipe, {"", numbered_text(recipe.length)}, index, tokenizer(), random);
}

std::vector<int64_t> places_of(std::span<const Token> part, std::span<const Token> text) {
  std::vector<int64_t> places;
  for (int64_t at = 0; at + part.size() <= text.size(); ++at) {
    if (text[at] == part[0] && std::ranges::equal(text.subspan(at, part.size()), part))
      places.push_back(at);
  }
  return places;
}

TEST(Samples, EachBranchAsksForAFactThatWasPlantedOnceAndTheLongestEndsTheSample) {
  for (int64_t index = 0; index < 12; ++index) {
    const int64_t length = 200 + 350 * index;
    const Sample sample = sample_of({length, true, 128, {kDefaultNeedles}}, index);
    const Tokens& context = sample.input.context.tokens;
    int64_t longest = 0;
    for (const Branch& branch : sample.input.branches) {
      EXPECT_GE(branch.at, std::ssize(context) * 15 / 16 - 24);
      for (size_t i = 0; i < sample.facts.size(); i += 2)
        EXPECT_FALSE(sample.facts[i] < branch.at && branch.at < sample.facts[i + 1]);
      longest = std::max(longest, std::ssize(branch.tokens));
      const std::span<const Token> tokens = branch.tokens;
      EXPECT_EQ(places_of(tokens, std::span(context).first(branch.at)).size(), 1);
      EXPECT_EQ(places_of(tokens.first(branch.first_scored), context).size(), 1);
      EXPECT_EQ(places_of(tokens.subspan(branch.first_scored), context).size(), 1);
    }
    EXPECT_EQ(std::ssize(context) + longest, length);
    EXPECT_EQ(sample.length(), length);
    EXPECT_LE(std::ssize(branch_points(sample.input)), kQuestionPlaces);
    EXPECT_TRUE(length < 2000 || branch_points(sample.input).size() >= 4) << length;

    // The text parts are the document's tokens, all of them but the first, and nothing else.
    int64_t scored = 0;
    for (const Part part : {kText, kShortText}) {
      const Spans& spans = sample.input.sums[part];
      for (size_t i = 0; i < spans.size(); i += 2) {
        for (int64_t at = spans[i]; at < spans[i + 1]; ++at, ++scored) {
          ASSERT_GE(context[at], kFirstTextToken);
          ASSERT_EQ(at < 128, part == kShortText);
        }
      }
    }
    const auto is_text = [](Token token) { return token >= kFirstTextToken; };
    EXPECT_EQ(scored, std::ranges::count_if(std::span(context).subspan(1), is_text));

    const int64_t planted = std::ssize(context) - std::ranges::count_if(context, is_text);
    EXPECT_LE(planted, length / 3);
    EXPECT_TRUE(sample.kinds.size() == kDefaultNeedles || planted > length / 3 - 40) << length;
  }
}

TEST(Samples, FactsAreOfEveryKindAndInEveryTenthOfTheDepths) {
  const Sample sample = sample_of({.length = 4000, .needles = {kDefaultNeedles}});
  EXPECT_EQ(std::set(sample.kinds.begin(), sample.kinds.end()).size(), all_fact_kinds().size());
  std::set<int64_t> tenths;
  for (const Branch& branch : sample.input.branches)
    tenths.insert(places_of(branch.tokens, sample.input.context.tokens).at(0) * 10 /
                  sample.length());
  EXPECT_EQ(tenths.size(), 10);
}

TEST(Samples, AWordingIsUsedAloneAndOnlyItsValueIsScored) {
  const Sample sample = sample_of(
      {.length = 2000, .needles = {5, "Lot {key}: {value}, sold."}, .chat = {"User:", "\nBot:"}});
  EXPECT_EQ(sample.kinds, std::vector<std::string>(5, "number"));
  const Tokens& context = sample.input.context.tokens;
  EXPECT_THAT(places_of(tokenizer().encode("User:"), context), ElementsAre(0));
  const Tokens suffix = tokenizer().encode("\nBot:");
  EXPECT_THAT(places_of(suffix, context), ElementsAre(context.size() - suffix.size()));
  for (const Branch& branch : sample.input.branches) {
    EXPECT_THAT(places_of(tokenizer().encode(" Lot"), branch.tokens), ElementsAre(0));
    EXPECT_EQ(branch.at, context.size());
    EXPECT_EQ(branch.scored_tokens(), 7);  // The demo's tokenizer has a token for each digit.
  }
}

TEST(Needles, AValueThatTheTextHoldsIsDrawnAgain) {
  const auto value = [](const Tokens& text) {
    Random random(0, "value");
    const Needle needle = draw_needles({1}, 0, text, tokenizer(), random).at(0);
    return Tokens(needle.asked.begin() + needle.value_begin, needle.asked.end());
  };
  EXPECT_EQ(value({1, 2, 3}), value({}));
  EXPECT_NE(value(value({})), value({}));
}

TEST(Needles, KeysDifferUpToTheLimit) {
  Random random(0, "keys");
  for (const int64_t count : {int64_t{96}, int64_t{97}, kMostKeys}) {
    const std::vector<std::string> keys = draw_keys(count, random);
    EXPECT_EQ(std::set(keys.begin(), keys.end()).size(), count);
  }
}

// Among n draws from N values, about n^2 / 2N pairs are equal.
TEST(Needles, EachKindHasAsManyValuesAsItsGuessingLossSays) {
  std::vector kinds(all_fact_kinds().begin(), all_fact_kinds().end());
  kinds.insert(kinds.end(), unseen_fact_kinds().begin(), unseen_fact_kinds().end());
  for (const FactKind& kind : kinds) {
    Random random(0, kind.name);
    const double draws = std::round(std::sqrt(2 * 60 * std::exp(kind.guess_loss())));
    std::set<uint64_t> values;
    for (int64_t i = 0; i < std::llround(draws); ++i)
      values.insert(hash_of(kind.draw_value(random)));
    EXPECT_NEAR(draws - static_cast<double>(values.size()), 60, 25) << kind.name;
  }
}

// Each scored token of the text with its part, and each question with whether its fact is there.
using Scored = std::vector<std::pair<Part, Tokens>>;

void add_scored(const Sample& sample, Scored& scored) {
  const Tokens& context = sample.input.context.tokens;
  for (const Part part : {kText, kShortText}) {
    const Spans& spans = sample.input.sums[part];
    for (size_t i = 0; i < spans.size(); i += 2) {
      for (int64_t at = spans[i]; at < spans[i + 1]; ++at) scored.push_back({part, {context[at]}});
    }
  }
  for (const Branch& branch : sample.input.branches) {
    EXPECT_EQ(places_of(branch.tokens, std::span(context).first(branch.at)).size(), 1);
    scored.emplace_back(kNeedle, branch.tokens);
  }
}

TEST(Control, TheWindowsScoreEachTokenAndAskEachFactOnce) {
  for (int64_t index = 0; index < 12; ++index) {
    const int64_t window = 150 + 37 * index;
    const Chat chat = index % 2 == 0 ? Chat{} : Chat{"User:", "\nBot:"};
    const Tokens opening = chat.opening(tokenizer());
    const Tokens closing = tokenizer().encode(chat.suffix);
    const Sample sample =
        sample_of({window * (2 + index % 4), true, window, {kDefaultNeedles}, false, chat}, index);
    Scored whole;
    add_scored(sample, whole);
    Scored parts;
    for (const Sample& one : in_windows(sample, window, std::ssize(opening), std::ssize(closing))) {
      const std::span<const Token> context = one.input.context.tokens;
      EXPECT_LE(one.length(), window);
      EXPECT_THAT(opening, testing::ElementsAreArray(context.first(opening.size())));
      EXPECT_THAT(closing, testing::ElementsAreArray(context.last(closing.size())));
      add_scored(one, parts);
    }
    std::ranges::sort(whole);
    std::ranges::sort(parts);
    EXPECT_EQ(parts, whole) << index;
  }
  EXPECT_TRUE(in_windows(sample_of({.length = 400, .needles = {4}}), 40, 0, 0).empty());
}

TEST(Repetition, CountsOnlyWrongChoicesThatRepeatFourTokens) {
  const Tokens text = {1, 2, 3, 4, 1, 2, 3, 5, 1, 2, 3};
  EXPECT_EQ(repeated_share(text, std::span(text).subspan(1)), 0);
  EXPECT_EQ(repeated_share(text, Tokens{2, 3, 4, 1, 2, 3, 4, 1, 2, 3}), 0.1);
  EXPECT_EQ(repeated_share(text, Tokens{2, 3, 4, 1, 2, 3, 9, 1, 2, 3}), 0);
}

TEST(Samples, AProfileHasTheTextOfEachBand) {
  Sample sample{"", {{Tokens(32)}, {{5, 32}, {1, 3}, {}}}};
  sample.add_profile();
  EXPECT_THAT(std::vector(&sample.input.sums[kParts], &sample.input.sums[kParts + 4]),
              ElementsAre(Spans{1, 2}, Spans{2, 3}, Spans{5, 6}, Spans{6, 8}));
  const PassResult result{std::vector<double>(kParts + kProfileBins, 6)};
  const std::vector<double> means = mean_profile(std::array{&std::as_const(sample)}, {&result, 1});
  EXPECT_THAT(std::vector(means.begin(), means.begin() + 4), ElementsAre(6, 6, 6, 3));
}

TEST(Samples, ASavedSampleReadsBackTheSame) {
  const TempFolder folder;
  const Sample sample{
      "a \"book\"",
      {{{5, 6, 7, 8, 9}}, {{2, 4}, {1, 2}, {}}, {{5, {1, 2, 3, 4}, 2}, {0, {1, 2}}}},
      {"date", ""}};
  const Sample read = read_samples(folder.write("s.jsonl", sample_line(sample)), 10).at(0);
  EXPECT_EQ(read.input, sample.input);
  EXPECT_EQ(read.length(), 9);
  EXPECT_EQ(read.losses({{6, 1, 0}, {{16}, {99}}}), (PartLosses{3, 1, 8}));
}

TEST(Samples, ABadBranchIsRefusedWithItsPlace) {
  const TempFolder folder;
  const auto refuses = [&](const std::string& branches, const std::string& message) {
    const fs::path file =
        folder.write("s.jsonl", R"({"input_ids": [1, 2, 3], "branches": )" + branches + "}");
    EXPECT_THAT([&] { read_samples(file, 10); }, Refuses(message));
  };
  refuses(R"([{"at": 4, "input_ids": [1, 2]}])",
          R"(s.jsonl:1: branch 1: "at" is 4; expected 0 to 3)");
  refuses(R"([{"at": -1, "input_ids": [1, 2]}])", R"("at" has -1)");
  refuses(R"([{"at": 1.5, "input_ids": [1, 2]}])", R"("at" has 1.5)");
  refuses(R"([{"input_ids": [1, 2]}])", R"("at" is missing)");
  refuses(R"([{"at": 3, "input_ids": [1]}])", "a branch needs at least 2 tokens");
  refuses(R"([{"at": 0, "input_ids": [1, 10]}])", "from 0 to 9");
  refuses(R"({"at": 0, "input_ids": [1, 2]})", "found object");
  std::string many = "[0";
  for (int64_t i = 0; i < kMostBranches; ++i) many += ",0";
  refuses(many + "]", "the limit is 4096");
}

// The first run has 4 calibration, 2 search and 8 race samples beside its 4 held-out ones.
TEST(Samples, WhatARunSearchedOnIsListedForEitherFormatAndForAResult) {
  const fs::path stored = ROPESEARCH_SOURCE "/tests/cli";
  EXPECT_EQ(searched_sequences(stored / "format_1/finished").size(), 14);
  const auto text = [&](const char* name) {
    return read_samples(stored / "format_2/run/samples" / name, 1024)[0].text();
  };
  const std::vector<Tokens> searched = searched_sequences(stored / "format_2/run/results/1");
  EXPECT_THAT(searched, testing::Contains(text("race-0000.jsonl")));
  EXPECT_THAT(searched, testing::Not(testing::Contains(text("holdout-0000.jsonl"))));
}

// A number costs ln(9,000,000) = 16.01 to guess, and a price ln(900,000) = 13.71.
TEST(Calibration, AKindCountsOnlyIfItsLossIsUnderHalfOfGuessing) {
  const Sample sample{
      "", {{{1, 2, 3}}, {{1, 3}, {}, {}}, {{3, {1, 2, 3}}, {3, {1, 2}}}}, {"number", "price"}};
  const auto calibrated = [&](double number, double price) {
    const PassResult result{{8, 0, 0}, {{number}, {price}}};
    return calibrate(std::array{&sample}, {&result, 1});
  };
  const Calibration one = calibrated(8, 7);
  EXPECT_THAT(one.retrieved_kinds(), ElementsAre(&find_fact_kind("number")));
  EXPECT_EQ(one.text_loss, 4);
  EXPECT_EQ(one.retrieval.needle_loss, 4);
  EXPECT_NEAR(one.retrieval.guess_loss, 16.0127 / 2, 1e-4);
  EXPECT_EQ(calibrated(8, 6.8).retrieved_kinds().size(), 2);
  EXPECT_FALSE(calibrated(8.1, NAN).retrieval.retrieves());
}

TEST(Mixed, TheBalanceDoesNotDependOnTheSizeOfATokensLoss) {
  // A tokenizer that cuts the text, or the digits, twice as finely halves that loss.
  const double coarse = mixed_weights({4, {0.1, 2}})({4.4, 4.2, 1});
  const double fine = mixed_weights({2, {0.05, 2}})({2.2, 2.1, 1});
  EXPECT_DOUBLE_EQ(coarse / 4, fine / 2);
  EXPECT_DOUBLE_EQ(mixed_weights({4, {0.05, 1}})({4.4, 4.2, 0.5}), coarse);
}

TEST(Mixed, NeedlesCountForNothingIfTheModelCannotRetrieve) {
  EXPECT_EQ(mixed_weights({4, {1.9, 2}}).weights[kNeedle], 0);
}

}  // namespace
}  // namespace ropesearch
