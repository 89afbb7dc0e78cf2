// What a search is scored on: the split of the text, and the layout of a sample.
#include <numeric>
#include <set>

#include "eval/tasks/objective.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

// No token occurs twice, in one document or in two.
std::vector<Document> numbered_documents(int64_t count, int64_t least, Random& random) {
  std::vector<Document> documents(count);
  for (int64_t i = 0; i < count; ++i) {
    documents[i] = {std::to_string(i), std::vector<Token>(random.between(least, 10 * least))};
    std::iota(documents[i].tokens.begin(), documents[i].tokens.end(), 100'000 * (i + 1));
  }
  return documents;
}

TEST(Split, NoWindowOfTheSearchTouchesHeldOutText) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Random random(seed, "split");
    const int64_t length = random.between(2, 30);
    const auto documents = numbered_documents(random.between(1, 6), 2 * length, random);
    const SplitWindows windows = split_windows(documents, length, seed);
    std::set<Token> held;
    std::set<std::string_view> held_documents;
    for (int64_t i = 0; i < windows.holdout.size(); ++i) {
      const Passage passage = windows.holdout.at(i, random);
      held.insert(passage.tokens.begin(), passage.tokens.end());
      held_documents.insert(passage.document);
    }
    ASSERT_GT(windows.holdout.size(), 0);
    ASSERT_EQ(std::ssize(held), windows.holdout.size() * length);
    for (int64_t i = -100; i < 100; ++i) {
      const Passage passage = windows.search.at(i, random);
      ASSERT_EQ(std::ssize(passage.tokens), length);
      ASSERT_TRUE(documents.size() == 1 || !held_documents.contains(passage.document));
      for (const Token token : passage.tokens) ASSERT_FALSE(held.contains(token));
    }
  }
}

TEST(Split, ACopyOfADocumentIsNotHeldOutFromIt) {
  Random random(0, "copy");
  auto documents = numbered_documents(1, 40, random);
  documents.push_back({"copy", documents[0].tokens});
  const SplitWindows windows = split_windows(documents, 10, 0);
  EXPECT_EQ(windows.search.size() + windows.holdout.size(), documents[0].tokens.size() / 10);
}

const fs::path kDemoModel = fs::path(ROPESEARCH_SOURCE) / "configs/demo/model";

TEST(Samples, EachScoredValueWasPlantedOnceInTheTextBeforeIt) {
  const Tokenizer tokenizer(kDemoModel);
  for (int64_t index = 0; index < 40; ++index) {
    Random random(0, "layout", index);
    const SampleRecipe recipe{
        .length = random.between(400, 900), .short_length = 128, .needles = random.between(1, 5)};
    const auto documents = numbered_documents(1, recipe.length, random);
    const Sample sample = make_sample(recipe, {"", documents[0].tokens}, index, tokenizer, random);
    ASSERT_EQ(std::ssize(sample.input.context.tokens), recipe.length);

    const std::vector<int64_t>& values = sample.input.sums[kNeedle];
    ASSERT_EQ(std::ssize(values), 2 * recipe.needles);
    const auto text = std::span(sample.input.context.tokens).first(values.front());
    for (size_t i = 0; i < values.size(); i += 2) {
      const auto value =
          std::span(sample.input.context.tokens).subspan(values[i], values[i + 1] - values[i]);
      const auto planted = std::search(text.begin(), text.end(), value.begin(), value.end());
      ASSERT_TRUE(planted != text.end());
      EXPECT_TRUE(std::search(planted + 1, text.end(), value.begin(), value.end()) == text.end());
      EXPECT_EQ(value.size(), 7);  // The demo's tokenizer has a token for each digit.
    }

    // The text parts are the document's tokens, all of them but the first, and nothing else.
    int64_t scored = 0;
    for (const Part part : {kText, kShortText}) {
      const std::vector<int64_t>& spans = sample.input.sums[part];
      for (size_t i = 0; i < spans.size(); i += 2) {
        for (int64_t at = spans[i]; at < spans[i + 1]; ++at, ++scored) {
          ASSERT_GE(sample.input.context.tokens[at], 100'000);
          ASSERT_EQ(at < recipe.short_length, part == kShortText);
        }
      }
    }
    const auto from_document = [](Token token) { return token >= 100'000; };
    EXPECT_EQ(scored, std::ranges::count_if(std::span(sample.input.context.tokens).subspan(1),
                                            from_document));
  }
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

TEST(Mixed, TheBalanceDoesNotDependOnTheSizeOfATokensLoss) {
  // A tokenizer that cuts the text, or the digits, twice as finely halves that loss.
  const double coarse = mixed_weights({4, 0.1, 2})({4.4, 4.2, 1});
  const double fine = mixed_weights({2, 0.05, 2})({2.2, 2.1, 1});
  EXPECT_DOUBLE_EQ(coarse / 4, fine / 2);
  EXPECT_DOUBLE_EQ(mixed_weights({4, 0.05, 1})({4.4, 4.2, 0.5}), coarse);
}

TEST(Mixed, NeedlesCountForNothingIfTheModelCannotRetrieve) {
  EXPECT_EQ(mixed_weights({4, 1.9, 2}).weights[kNeedle], 0);
}

}  // namespace
}  // namespace ropesearch
