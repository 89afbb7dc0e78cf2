// Held-out text is unseen, whatever the corpus repeats; and the unit of an interval.
#include "eval/tasks/split.h"

#include <numeric>
#include <set>

#include "eval/tasks/seen_text.h"
#include "eval/tasks/units.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

using testing::ElementsAre;
using Tokens = std::vector<Token>;

// No token that it gives has been given before.
class Writer {
 public:
  Tokens text(int64_t length) {
    Tokens tokens(length);
    std::iota(tokens.begin(), tokens.end(), next_);
    next_ += static_cast<Token>(length);
    return tokens;
  }

 private:
  Token next_ = 0;
};

Tokens operator+(Tokens first, std::span<const Token> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::vector<Document> named(const std::vector<Tokens>& texts) {
  std::vector<Document> documents;
  documents.reserve(texts.size());
  for (const Tokens& text : texts) documents.push_back({std::to_string(documents.size()), text});
  return documents;
}

std::vector<Document> packed(const std::vector<Document>& documents) {
  std::vector<Passage> passages(documents.size());
  std::ranges::transform(documents, passages.begin(), passage_of);
  return {join(passages)};
}

std::vector<Passage> windows_of(const Windows& windows, int64_t count) {
  Random random(0, "windows");
  std::vector<Passage> all;
  for (int64_t i = 0; i < count; ++i) all.push_back(windows.at(i, random));
  return all;
}

std::set<Tokens> runs_in(const std::vector<Passage>& passages, int64_t length) {
  std::set<Tokens> runs;
  for (const Passage& passage : passages) {
    for (int64_t at = 0; at + length <= passage.size(); ++at)
      runs.insert(Tokens{} + passage.tokens.subspan(at, length));
  }
  return runs;
}

// The search's overlapping windows count too.
int64_t shared_runs(const SplitWindows& split, int64_t length = SeenText::kLongRun) {
  const std::set<Tokens> searched =
      runs_in(windows_of(split.search, 2 * split.search.size()), length);
  return std::ranges::count_if(runs_in(windows_of(split.holdout, split.holdout.size()), length),
                               [&](const Tokens& run) { return searched.contains(run); });
}

std::set<std::string_view> documents_in(const Windows& windows) {
  std::set<std::string_view> names;
  for (const Passage& window : windows_of(windows, windows.size())) {
    for (const Passage& part : parts_of(window)) names.insert(part.document);
  }
  return names;
}

TEST(SeenText, ALongRunIsFoundAtEveryOffsetAndAShortOneAtNone) {
  Writer writer;
  const Tokens read = writer.text(100);
  SeenText seen;
  seen.add(read);
  for (const int64_t run : {SeenText::kBlock - 1, SeenText::kLongRun}) {
    for (int64_t at = 0; at + run <= 100; ++at) {
      const Tokens text = writer.text(50) + std::span(read).subspan(at, run) + writer.text(20);
      const std::vector<Passage> clear = seen.unseen({"", text}, 20);
      ASSERT_EQ(clear.size(), run == SeenText::kLongRun ? 2 : 1) << at;
      EXPECT_EQ(clear.front().tokens.front(), text.front());
      EXPECT_GE(clear.front().size(), 50);
      EXPECT_EQ(clear.back().tokens.back(), text.back());
      EXPECT_EQ(seen.unseen({"", text}, 40).size(), 1);
    }
  }
}

TEST(Split, DistinctDocumentsShareNoTokenAndLoseNone) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Random random(seed, "split");
    Writer writer;
    const int64_t length = random.between(2, 30);
    std::vector<Tokens> texts(random.between(1, 6));
    int64_t windows = 0;
    for (Tokens& text : texts) {
      text = writer.text(random.between(2 * length, 20 * length));
      windows += std::ssize(text) / length;
    }
    const std::vector<Document> documents = named(texts);
    const SplitWindows split = split_windows(documents, length, seed);
    EXPECT_EQ(shared_runs(split, 1), 0);
    EXPECT_EQ(split.search.size() + split.holdout.size(), windows);
    EXPECT_EQ(std::ssize(runs_in(windows_of(split.holdout, split.holdout.size()), 1)),
              split.holdout.size() * length);
    EXPECT_EQ(documents_in(split.holdout).size(), (texts.size() + 3) / 4);
  }
}

// Some books, and then exact copies, new headers, edits and shared chapters.
std::vector<Document> corpus_with_copies(Random& random) {
  Writer writer;
  std::vector<Tokens> texts(random.between(1, 5));
  for (Tokens& text : texts) text = writer.text(random.between(600, 900));
  for (int64_t copies = random.between(1, 6); copies > 0; --copies) {
    Tokens copy = random.pick(texts);
    const int64_t how = random.between(0, 3);
    if (how == 1) copy = writer.text(random.between(1, 90)) + copy;
    for (int edit = 0; how == 2 && edit < 8; ++edit)
      copy[random.between(0, std::ssize(copy) - 1)] = writer.text(1)[0];
    if (how == 3) copy = writer.text(300) + std::span(copy).subspan(100, 300) + writer.text(80);
    texts.push_back(copy);
  }
  return named(texts);
}

TEST(Split, CopiesAndNearCopiesLeakNothingPackedOrNot) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    Random random(seed, "copies");
    const std::vector<Document> documents = corpus_with_copies(random);
    for (const std::vector<Document>& corpus : {documents, packed(documents)}) {
      const SplitWindows split = split_windows(corpus, random.between(100, 140), seed);
      EXPECT_GT(split.holdout.size(), 0);
      EXPECT_EQ(shared_runs(split), 0) << seed;
    }
  }
}

TEST(Split, TheCountOfSharedRunsSeesALeak) {
  const Tokens text = Writer().text(100);
  const Windows same({{"", text}}, 50);
  EXPECT_EQ(shared_runs({same, same}), 2 * (50 - SeenText::kLongRun + 1));
}

TEST(Split, PackedDocumentsGoToOneSideAndCopiesCountOnce) {
  Writer writer;
  std::vector<Tokens> texts(40);
  for (Tokens& text : texts) text = writer.text(20);
  const std::vector<Document> once = packed(named(texts));
  texts.insert(texts.begin(), {texts[3], texts[30], texts[3]});
  const std::vector<Document> repeated = packed(named(texts));
  const SplitWindows split = split_windows(repeated, 100, 0);
  EXPECT_EQ(split.copies, 3);
  EXPECT_EQ(documents_in(split.holdout).size(), 10);
  EXPECT_EQ(documents_in(split.search).size(), 30);
  EXPECT_EQ(shared_runs(split, 1), 0);
  const SplitWindows clean = split_windows(once, 100, 0);
  EXPECT_EQ(runs_in(windows_of(split.holdout, 2), 100), runs_in(windows_of(clean.holdout, 2), 100));
}

TEST(Split, BoilerplateOnEveryPageLeavesTextToHoldOut) {
  for (const int pages : {3, 12}) {  // With three, no document has a window of its own text.
    Writer writer;
    const Tokens footer = writer.text(50);
    std::vector<Tokens> texts(8);
    for (Tokens& text : texts) {
      for (int page = 0; page < pages; ++page) text = text + writer.text(100) + footer;
    }
    const std::vector<Document> documents = named(texts);
    const SplitWindows split = split_windows(documents, 400, 0);
    EXPECT_GT(split.holdout.size(), 0);
    EXPECT_GT(split.shared_tokens, 0);
    EXPECT_EQ(shared_runs(split), 0);
  }
}

TEST(Split, ALoneDocumentThatRepeatsItselfHoldsOutWhatIsNew) {
  const Tokens text = Writer().text(800);
  const std::vector<Document> documents = named({text + text});
  const SplitWindows split = split_windows(documents, 100, 0);
  EXPECT_EQ(split.holdout.size(), 2);
  EXPECT_EQ(shared_runs(split), 0);
}

TEST(Split, WithNothingToHoldOutItSaysWhy) {
  const Tokens text = Writer().text(150);
  EXPECT_THAT([&] { split_windows(named({text, text}), 100, 0); }, Refuses("the rest repeats"));
  EXPECT_THAT([&] { split_windows(named({Tokens(1000, 7)}), 100, 0); }, Refuses("repeats itself"));
}

TEST(Split, NamesEveryDocumentThatMayHoldHeldOutText) {
  Writer writer;
  std::vector<Tokens> texts(8);
  for (Tokens& text : texts) text = writer.text(300);
  texts.push_back(texts[0]);
  const std::vector<Document> documents = named(texts);
  const SplitWindows windows = split_windows(documents, 100, 0);
  Random unused(0, "");
  for (int64_t i = 0; i < windows.holdout.size(); ++i)
    EXPECT_EQ(std::ranges::count(windows.held_out, windows.holdout.at(i, unused).document), 1);
  for (int64_t i = 0; i < windows.search.size(); ++i)
    EXPECT_EQ(std::ranges::count(windows.held_out, windows.search.at(i, unused).document), 0);
  EXPECT_EQ(windows.held_out.size(), 3);  // A quarter, and the copy.
  EXPECT_EQ(split_windows(named({writer.text(900)}), 100, 0).held_out.size(), 1);
}

TEST(Units, EightDocumentsAreUnitsAndSevenAreNot) {
  std::vector<std::string> documents = {"a", "b", "a", "c", "d", "e", "f", "g"};
  const Units seven = choose_units(documents);
  EXPECT_STREQ(seven.name(), "context");
  EXPECT_THAT(seven.of_context, ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
  EXPECT_THAT(seven.documents, ElementsAre("a", "b", "c", "d", "e", "f", "g"));
  documents.emplace_back("h");
  const Units eight = choose_units(documents);
  EXPECT_STREQ(eight.name(), "document");
  EXPECT_EQ(eight.count, 8);
  EXPECT_THAT(eight.of_context, ElementsAre(0, 1, 0, 2, 3, 4, 5, 6, 7));
}

}  // namespace
}  // namespace ropesearch
