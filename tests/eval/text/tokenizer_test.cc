// Agreement with the tokenizers library on whole pipelines is tested in tests/oracle.
#include "eval/text/tokenizer.h"

#include <random>
#include <thread>

#include "tests/eval/text/tokenizer_files.h"

namespace ropesearch {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr const char* kStartToken = R"([{"id": 14, "content": "<s>", "normalized": false}])";
constexpr const char* kStartTemplate = R"("post_processor": {"type": "Sequence", "processors": [
    {"type": "ByteLevel"},
    {"type": "TemplateProcessing",
     "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
     "special_tokens": {"<s>": {"ids": [14]}}}]})";

std::string split_by(const std::string& regex) {
  return R"({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")" + regex + "\"}}";
}

TokenizerFile llama2_style() {
  return {.vocab = R"({"<unk>": 0, "▁": 1, "a": 2, "▁a": 3, "aa": 4, "<0xC3>": 5, "<0xA9>": 6})",
          .merges = R"(["▁ a", "a a"])",
          .pre_tokenizer = "null",
          .normalizer = R"({"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
              {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]})",
          .options = R"("unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true)"};
}

std::string random_text(std::mt19937& random, const std::vector<std::string>& alphabet) {
  std::string text;
  for (auto n = random() % 40; n > 0; --n) text += alphabet[random() % alphabet.size()];
  return text;
}

TEST(Tokenizer, AppliesTheEarliestMergeFirstAndThenTheLeftmost) {
  const Tokenizer tokenizer = TokenizerFile{}.load();
  EXPECT_THAT(tokenizer.encode("abc"), ElementsAre(0, 5));
  EXPECT_THAT(tokenizer.encode("aaa"), ElementsAre(7, 0));
  EXPECT_THAT(tokenizer.encode("ab aa"), ElementsAre(4, 6, 0));
  EXPECT_THAT(tokenizer.encode(""), IsEmpty());
}

TEST(Tokenizer, ReadsMergesAsPairs) {
  const TokenizerFile file{.merges = R"([["b", "c"], ["a", "b"]])"};
  EXPECT_THAT(file.load().encode("abcab"), ElementsAre(0, 5, 4));
}

TEST(Tokenizer, IgnoreMergesTakesAKnownWordWhole) {
  const TokenizerFile file{.options = R"("ignore_merges": true)"};
  EXPECT_THAT(file.load().encode("abc\nabca"), ElementsAre(8, 9, 0, 5, 0));
}

TEST(Tokenizer, DropsAByteThatHasNoToken) {
  EXPECT_THAT(TokenizerFile{}.load().encode("azb"), ElementsAre(4));
}

TEST(Tokenizer, FallsBackToBytesAndThenToOneUnknownToken) {
  EXPECT_THAT(llama2_style().load().encode("a ézza"), ElementsAre(3, 1, 5, 6, 0, 2));
}

TEST(Tokenizer, IgnoresStoredTruncation) {
  const TokenizerFile file{.extra = R"("truncation": {"max_length": 2})"};
  EXPECT_THAT(file.load().encode("cccc"), ElementsAre(2, 2, 2, 2));
}

TEST(Tokenizer, PrefersTheLongestAddedTokenAndStripsBesideIt) {
  const TokenizerFile file{.added_tokens = R"([{"id": 14, "content": "<a", "normalized": false},
      {"id": 15, "content": "<a>", "normalized": false, "lstrip": true, "rstrip": true}])"};
  EXPECT_THAT(file.load().encode("b <a> \nb <ab"), ElementsAre(1, 15, 1, 3, 14, 1));
}

// In quadratic time, each of these would run for hours.
TEST(Tokenizer, FinishesOnOneVeryLongWord) {
  constexpr size_t kLength = 1 << 20;
  const Tokenizer tokenizer = TokenizerFile{}.load();
  EXPECT_TRUE(tokenizer.encode(std::string(kLength, 'a')) == std::vector<Token>(kLength / 2, 7));
  EXPECT_TRUE(tokenizer.encode(std::string(kLength, '\n')) == std::vector<Token>(kLength, 9));
  const TokenizerFile spaces{.vocab = R"({" ": 0})",
                             .merges = "[]",
                             .pre_tokenizer = split_by(R"(\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+)")};
  EXPECT_EQ(spaces.load().encode(std::string(kLength, ' ')).size(), kLength);
}

TEST(Tokenizer, GivesEachThreadTheSameIds) {
  const Tokenizer tokenizer = TokenizerFile{}.load();
  const auto repeat = [&](const char* text, const std::vector<Token>& expected) {
    for (int i = 0; i < 5000; ++i) ASSERT_EQ(tokenizer.encode(text), expected);
  };
  const std::jthread other([&] { repeat("abc 11", {0, 5, 3, 11}); });
  repeat("c aab\n", {2, 6, 4, 9});
}

TEST(TokenEnds, AreByteOffsetsInTheInput) {
  const TokenizerFile file{.added_tokens = kStartToken};
  EXPECT_THAT(file.load().token_ends("ab aé<s>111"), ElementsAre(2, 4, 5, 6, 9, 11, 12));
  // The first token is the prepended mark alone, and covers no input.
  EXPECT_THAT(llama2_style().load().token_ends("é a"), ElementsAre(0, 1, 2, 4));
}

TEST(TokenEnds, CountTheInputBeforeNormalization) {
  const Tokenizer tokenizer = TokenizerFile{.normalizer = R"({"type": "NFC"})"}.load();
  EXPECT_THAT(tokenizer.encode("ae\u0301b1"), ElementsAre(0, 12, 13, 1, 10));
  EXPECT_THAT(tokenizer.token_ends("ae\u0301b1"), ElementsAre(1, 4, 4, 5, 6));
}

TEST(TokenEnds, CutRandomTextIntoItsTokens) {
  const std::vector<std::string> spellings{"a",   "b",  "c", " ",  "ab",   "bc",   " a", "aa",
                                           "abc", "\n", "1", "11", "\xC3", "\xA9", "<s>"};
  const Tokenizer tokenizer = TokenizerFile{.added_tokens = kStartToken}.load();
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    const std::string text = random_text(random, {"a", "b", "c", " ", "\n", "1", "é", "<s>"});
    const std::vector<Token> ids = tokenizer.encode(text);
    const std::vector<size_t> ends = tokenizer.token_ends(text);
    ASSERT_EQ(ends.size(), ids.size()) << text;
    size_t begin = 0;
    for (size_t i = 0; i < ids.size(); begin = ends[i++]) {
      ASSERT_EQ(text.substr(begin, ends[i] - begin), spellings.at(ids[i])) << text;
    }
    ASSERT_EQ(begin, text.size()) << text;
  }
}

TEST(Bos, IsAbsentUnlessARuleAddsIt) {
  const TokenizerFile file{.added_tokens = kStartToken,
                           .config = R"({"bos_token": "<s>", "model_max_length": 1e30})"};
  EXPECT_EQ(file.load().bos(), std::nullopt);
}

TEST(Bos, ComesFromTheTemplateAndIsNotEncoded) {
  const Tokenizer tokenizer =
      TokenizerFile{.added_tokens = kStartToken, .extra = kStartTemplate}.load();
  EXPECT_EQ(tokenizer.bos(), 14);
  EXPECT_THAT(tokenizer.encode("a"), ElementsAre(0));
}

TEST(Bos, ComesFromTheConfigInBothSpellings) {
  for (const std::string token : {R"("<s>")", R"({"content": "<s>"})"}) {
    const TokenizerFile file{.added_tokens = kStartToken,
                             .config = R"({"add_bos_token": true, "bos_token": )" + token + "}"};
    EXPECT_EQ(file.load().bos(), 14);
  }
}

TEST(TokenizerErrors, NameTheFileAndWhatIsWrong) {
  const std::vector<std::pair<TokenizerFile, std::string>> cases{
      {{.normalizer = R"({"type": "Precompiled"})"},
       "tokenizer.json: the normalizer \"Precompiled\" is not implemented"},
      {{.pre_tokenizer = R"({"type": "Whitespace"})"}, "pre-tokenizer \"Whitespace\""},
      {{.options = R"("type": "Unigram")"}, "model \"Unigram\""},
      {{.options = R"("dropout": 0.1)"}, "dropout"},
      {{.options = R"("end_of_word_suffix": "</w>")"}, "end_of_word_suffix"},
      {{.extra = R"("post_processor": {"type": "BertProcessing"})"}, "BertProcessing"},
      {{.pre_tokenizer = split_by("(a")}, "the pattern (a is not valid"},
      {{.pre_tokenizer = split_by("[a&&[^b]]")}, "nested sets"},
      {{.pre_tokenizer = split_by("a{1,3}+")}, "{n,m}+"},
      {{.merges = R"(["c c"])"}, "\"cc\" is used but is not in the vocabulary"},
      {{.merges = R"(["ab"])"}, "the merge \"ab\""},
      {{.vocab = R"({"a": -1})"}, "found -1 as a token's id"},
      {{.vocab = "[1"}, "tokenizer.json: bad JSON"},
      {{.config = R"({"add_bos_token": true, "bos_token": "?"})"},
       "tokenizer_config.json: bos_token is \"?\""}};
  for (const auto& test : cases) EXPECT_THAT([&] { test.first.load(); }, Refuses(test.second));
}

TEST(TokenizerErrors, SayHowToGetAMissingFile) {
  const TempFolder folder;
  EXPECT_THAT([&] { return Tokenizer(folder.path()); }, Refuses("save_pretrained"));
}

TEST(TokenizerErrors, RefuseTextThatIsNotUtf8) {
  EXPECT_THAT([] { TokenizerFile{}.load().encode("ab\xE9"); }, Refuses("not UTF-8 text at byte 2"));
}

TEST(TokenizerErrors, ADamagedFileLoadsOrIsAnInputError) {
  TokenizerFile file = llama2_style();
  file.pre_tokenizer = split_by(R"(\\s+|[a-c]\\p{L}*)");
  file.added_tokens = kStartToken;
  file.extra = kStartTemplate;
  const std::vector<std::string> values{"null", "7", "-1", "true", "[]", "{}", "[[]]", "\"\""};
  const TempFolder folder;
  std::mt19937 random(2);
  int loaded = 0;
  int refused = 0;
  for (int trial = 0; trial < 600; ++trial) {
    // Another value for a random key. The old value stays, under a key that nothing reads.
    std::string json = file.json();
    const size_t colon = json.find("\": ", random() % json.rfind("\": "));
    json.insert(colon + 3, values[random() % values.size()] + R"(, "unread": )");
    folder.write("tokenizer.json", json);
    try {
      Tokenizer(folder.path()).token_ends("<s> aé a");
      ++loaded;
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(loaded, 0);
  EXPECT_GT(refused, 0);
}

// Quadratic time would make this one take an hour.
TEST(TokenizerLimits, AMillionMarksAreSortedAndComposed) {
  const Tokenizer tokenizer = TokenizerFile{.vocab = R"({"\u00e1": 0, "\u0301": 1, "\u0316": 2})",
                                            .merges = "[]",
                                            .pre_tokenizer = "null",
                                            .normalizer = R"({"type": "NFC"})"}
                                  .load();
  constexpr size_t kPairs = 500'000;
  std::string text = "a";
  for (size_t pair = 0; pair < kPairs; ++pair) text += "\u0301\u0316";
  // The mark below has the lower class, and does not keep the first acute from the letter.
  std::vector<Token> expected{0};
  expected.insert(expected.end(), kPairs, 2);
  expected.insert(expected.end(), kPairs - 1, 1);
  EXPECT_EQ(tokenizer.encode(text), expected);
}

TEST(TokenizerLimits, AWordThatMustBeMergedWholeHasALimit) {
  EXPECT_THAT([] { TokenizerFile{}.load().encode(std::string((4 << 20) + 1, 'a')); },
              Refuses("limit of 4 MiB"));
}

TEST(TokenizerMidway, PutsNoSpaceBeforeItsInput) {
  const Tokenizer tokenizer =
      TokenizerFile{.pre_tokenizer = R"({"type": "ByteLevel", "add_prefix_space": true})"}.load();
  EXPECT_EQ(tokenizer.encode("c"), (std::vector<Token>{3, 2}));
  EXPECT_EQ(tokenizer.midway().encode("c"), std::vector<Token>{2});
}

}  // namespace
}  // namespace ropesearch
