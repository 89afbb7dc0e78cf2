#include "eval/data/corpus.h"

#include <random>

#include "tests/eval/text/tokenizer_files.h"

namespace ropesearch {
namespace {

using testing::ElementsAre;
using testing::Pair;

class Corpus : public testing::Test {
 protected:
  using Documents = std::vector<std::pair<std::string, std::vector<Token>>>;

  // Paths and names are relative to the folder.
  Documents read(std::vector<fs::path> paths, const CorpusNeed& need = {},
                 bool pack = false) const {
    for (fs::path& path : paths) path = folder_.path() / path;
    Documents documents;
    for (const Document& document :
         read_corpus({paths, "text", pack}, need, tokenizer_, [](const std::string&) {})) {
      documents.emplace_back(fs::path(document.name).lexically_relative(folder_.path()),
                             document.tokens);
    }
    return documents;
  }

  void expect_refusal(const std::string& path, const std::string& message) const {
    EXPECT_THAT([&] { read({path}); }, Refuses(message));
  }

  TempFolder folder_;
  Tokenizer tokenizer_ = TokenizerFile{}.load();
};

TEST_F(Corpus, WalksFoldersInSortedOrderWithoutHiddenFiles) {
  folder_.write("books/z.txt", "c");
  folder_.write("books/more/m", "b");
  folder_.write("books/a.txt", "a");
  folder_.write("books/.DS_Store", "\xFF");
  folder_.write("books/.git/HEAD", "a");
  EXPECT_EQ(read({"books"}),
            (Documents{{"books/a.txt", {0}}, {"books/more/m", {1}}, {"books/z.txt", {2}}}));
}

TEST_F(Corpus, CountsAFileOnceHoweverItIsReached) {
  fs::create_symlink(folder_.write("books/a.txt", "a"), folder_.path() / "books/link.txt");
  fs::create_directory_symlink(".", folder_.path() / "books/loop");
  EXPECT_EQ(read({"books/a.txt", "books", "books/../books", "books/a.txt"}),
            (Documents{{"books/a.txt", {0}}}));
}

TEST_F(Corpus, ReadsAFileSavedOnWindows) {
  folder_.write("a.txt",
                "\xEF\xBB\xBF"
                "a\r\nb");
  EXPECT_EQ(read({"a.txt"}), (Documents{{"a.txt", {0, 9, 1}}}));
}

TEST_F(Corpus, TakesOneDocumentFromEachJsonLine) {
  folder_.write("d.JSONL", "{\"id\": 1, \"text\": \"a\\nb\"}\r\n\r\n{\"text\": \"\\u00e9\"}");
  EXPECT_THAT(read({"d.JSONL"}), ElementsAre(Pair("d.JSONL:1", ElementsAre(0, 9, 1)),
                                             Pair("d.JSONL:3", ElementsAre(12, 13))));
}

TEST_F(Corpus, KeepsRandomDocumentsInOrder) {
  std::mt19937 random(3);
  std::string lines;
  Documents expected;
  for (int line = 1; line <= 300; ++line) {
    const size_t length = 1 + random() % 2000;
    lines += fmt::format("{{\"text\": \"{}\"}}\n", std::string(length, 'c'));
    expected.emplace_back(fmt::format("d.jsonl:{}", line), std::vector<Token>(length, 2));
  }
  folder_.write("d.jsonl", lines);
  EXPECT_EQ(read({"d.jsonl"}), expected);
}

TEST_F(Corpus, TakesTokenIdsWithoutTheirBos) {
  tokenizer_ = TokenizerFile{.config = R"({"add_bos_token": true, "bos_token": "c"})"}.load();
  folder_.write("d.jsonl", "{\"input_ids\": [2, 7, 2]}\n{\"text\": [5, 4]}");
  EXPECT_EQ(read({"d.jsonl"}), (Documents{{"d.jsonl:1", {7, 2}}, {"d.jsonl:2", {5, 4}}}));
}

TEST_F(Corpus, ReadsNoFurtherThanTheSamplesNeed) {
  folder_.write("d.jsonl",
                "{\"text\": \"c\"}\n{\"text\": \"cccccc\"}\n{\"text\": \"cbc\"}\nnot JSON");
  EXPECT_EQ(read({"d.jsonl"}, need_of_samples(2, 2, false)),
            (Documents{{"d.jsonl:2", {2, 2, 2, 2}}, {"d.jsonl:3", {2, 5}}}));
  EXPECT_THAT(read({"d.jsonl"}, need_of_samples(4, 2, true), true),
              ElementsAre(Pair(testing::_, testing::SizeIs(8))));
  folder_.write("long.txt", std::string(200'000, 'c') + "\xFF");
  EXPECT_EQ(read({"long.txt"}, need_of_samples(3, {}, false)),
            (Documents{{"long.txt", {2, 2, 2}}}));
}

TEST_F(Corpus, AJobTakesAQuarterOfItsTokensFromOneDocument) {
  for (const char* name : {"d/1", "d/2", "d/3", "d/4"}) folder_.write(name, std::string(99, 'c'));
  folder_.write("d/5", "\xFF");
  EXPECT_THAT(
      read({"d"}, need_of_job(5, 40)),
      testing::AllOf(testing::SizeIs(4), testing::Each(Pair(testing::_, testing::SizeIs(10)))));
}

TEST_F(Corpus, TheStartOfRandomTextHasTheWholeTextsFirstTokens) {
  std::mt19937 random(5);
  // The last piece has no token, so that the first guess at the bytes falls short.
  const std::string pieces[] = {"a", "b", "c", " ", "é", "1", std::string(60, 'z')};
  std::string text;
  while (text.size() < 300'000) text += pieces[random() % std::size(pieces)];
  folder_.write("a.txt", text);
  const std::vector<Token> all = tokenizer_.encode(text);
  for (int trial = 0; trial < 20; ++trial) {
    const int64_t count = 1 + static_cast<int64_t>(random() % all.size());
    EXPECT_EQ(read({"a.txt"}, need_of_samples(count, {}, false))[0].second,
              std::vector(all.begin(), all.begin() + count));
  }
}

TEST_F(Corpus, SkipsANullAndDoesNotTakeUnnamedJsonLinesForText) {
  const std::string lines = "{\"text\": null}\n{\"text\": \"c\"}";
  folder_.write("d.jsonl", lines);
  EXPECT_EQ(read({"d.jsonl"}), (Documents{{"d.jsonl:2", {2}}}));
  folder_.write("63", lines);
  expect_refusal("63", "may be JSON Lines");
}

TEST_F(Corpus, NamesTheLineThatHasNoText) {
  for (const std::string line : {R"({"content":"a"})", R"({"text":5})", R"(["text"])"}) {
    folder_.write("d.jsonl", "{\"text\": \"a\"}\n" + line);
    expect_refusal("d.jsonl", "d.jsonl:2: found " + line);
  }
}

TEST_F(Corpus, SaysWhatToDoWithOtherFormats) {
  folder_.write("d.tar.GZ", "a");
  expect_refusal("d.tar.GZ", "Unpack it");
  folder_.write("tables/d.arrow", "a");
  expect_refusal("tables", "d.arrow: found an Arrow");
  folder_.write("latin1.txt", "caf\xE9");
  expect_refusal("latin1.txt", "latin1.txt: not UTF-8");
}

TEST_F(Corpus, RefusesAMissingPathAndAnEmptyFolder) {
  expect_refusal("typo", "typo: No such file");
  folder_.write("empty/.keep", "");
  expect_refusal("empty", "empty: found no files");
}

}  // namespace
}  // namespace ropesearch
