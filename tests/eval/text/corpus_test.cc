#include "eval/text/corpus.h"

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
  Documents read(std::vector<fs::path> paths) const {
    for (fs::path& path : paths) path = folder_.path() / path;
    Documents documents;
    for (const Document& document : read_corpus(paths, tokenizer_)) {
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
    const size_t length = random() % 200;
    lines += fmt::format("{{\"text\": \"{}\"}}\n", std::string(length, 'c'));
    expected.emplace_back(fmt::format("d.jsonl:{}", line), std::vector<Token>(length, 2));
  }
  folder_.write("d.jsonl", lines);
  EXPECT_EQ(read({"d.jsonl"}), expected);
}

TEST_F(Corpus, NamesTheLineThatHasNoText) {
  for (const std::string line : {R"({"content":"a"})", R"({"text":null})", R"(["text"])"}) {
    folder_.write("d.jsonl", "{\"text\": \"a\"}\n" + line);
    expect_refusal("d.jsonl", "d.jsonl:2: found " + line);
  }
}

TEST_F(Corpus, SaysWhatToDoWithOtherFormats) {
  folder_.write("d.jsonl.GZ", "a");
  expect_refusal("d.jsonl.GZ", "Unpack it");
  folder_.write("tables/d.parquet", "a");
  expect_refusal("tables", "d.parquet: found a Parquet");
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
