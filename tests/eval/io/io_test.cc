#include <fcntl.h>

#include <nlohmann/json.hpp>
#include <random>

#include "eval/io/descriptor.h"
#include "eval/io/fields.h"
#include "eval/io/hash.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::Pair;

class Files : public testing::Test {
 protected:
  TempFolder folder_;
};

TEST_F(Files, BytesComeBackUnchanged) {
  const std::string bytes("\xEF\xBB\xBF\0\r\n\xFF", 7);
  EXPECT_EQ(read_bytes(folder_.write("a", bytes)), bytes);
  EXPECT_EQ(read_bytes(folder_.write("empty", "")), "");
}

TEST_F(Files, RandomTextSavedOnWindowsReadsAsItWasTyped) {
  const std::vector<std::string> alphabet{"a", " ", "\n", "\rx", "é", "漢", "🙂", "x\uFEFF"};
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::string typed;
    std::string saved = random() % 2 == 0 ? "\uFEFF" : "";
    for (auto n = random() % 20; n > 0; --n) {
      const std::string& letter = alphabet[random() % alphabet.size()];
      typed += letter;
      saved += letter == "\n" ? "\r\n" : letter;
    }
    ASSERT_EQ(read_text(folder_.write("a", saved)), typed);
  }
}

TEST_F(Files, TextMustBeUtf8) {
  // Latin-1, a cut character, an overlong form, a surrogate, and UTF-16 with no mark.
  for (const std::string& tail :
       {std::string("\xE9 "), std::string("\xE6\xBC"), std::string("\xC0\x80"),
        std::string("\xED\xA0\x80"), std::string(1, '\0')}) {
    const fs::path path = folder_.write("a.txt", "ab" + tail);
    EXPECT_THAT([&] { read_text(path); }, Refuses("a.txt: not UTF-8 text at byte 2"));
  }
}

TEST_F(Files, ACharacterOrALineEndMaySpanTwoPieces) {
  for (size_t length = (1 << 16) - 7; length <= 1 << 16; ++length) {
    const std::string start(length, 'a');
    EXPECT_EQ(read_text(folder_.write("a.txt", start + "🙂\r\nb\r")), start + "🙂\nb\r");
    EXPECT_THAT([&] { read_text(folder_.write("a.txt", start + "é\xF0\x9F")); },
                Refuses(fmt::format("at byte {};", length + 2)));
  }
}

TEST_F(Files, AMissingFileAndAFolderAreNamed) {
  EXPECT_THAT([&] { read_bytes(folder_.path() / "typo"); }, Refuses("typo: No such file"));
  EXPECT_THAT([&] { read_bytes(folder_.path()); }, Refuses("found a folder"));
}

TEST_F(Files, OneJsonArrayIsReadAsItsItems) {
  std::vector<std::pair<std::string, int>> seen;
  const auto visit = [&](const Json& item, const std::string& source) {
    seen.emplace_back(source, item.get<int>());
  };
  read_json_lines(folder_.write("a.json", "\n[\n  5,\n  6\n]\n"), visit);
  EXPECT_THAT(seen, ElementsAre(Pair(EndsWith("a.json, item 1"), 5), Pair(EndsWith("item 2"), 6)));
  const auto cut = folder_.write("b.json", "[\n  5,\n");
  EXPECT_THAT([&] { read_json_lines(cut, visit); }, Refuses("one JSON object on each line"));
}

TEST_F(Files, JsonLinesKeepTheirLineNumbers) {
  std::vector<std::pair<std::string, int>> seen;
  const auto visit = [&](const Json& line, const std::string& source) {
    seen.emplace_back(source, line.get<int>());
  };
  const fs::path path = folder_.write("a.jsonl", "5\r\n\n \t\n6\n[");
  EXPECT_THAT([&] { read_json_lines(path, visit); }, Refuses("a.jsonl:5: bad JSON"));
  EXPECT_THAT(seen, ElementsAre(Pair(EndsWith("a.jsonl:1"), 5), Pair(EndsWith("a.jsonl:4"), 6)));
}

TEST_F(Files, AWriteReplacesTheFileAndLeavesNoOther) {
  const fs::path path = folder_.write("a.json", std::string(100, 'x'));
  write_json(path, {{"z", 1}, {"a", 2}});
  EXPECT_EQ(read_bytes(path), "{\n  \"z\": 1,\n  \"a\": 2\n}\n");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_.path()), {}), 1);
}

TEST_F(Files, AFailedWriteKeepsTheOldFile) {
  const fs::path path = folder_.write("a", "old");
  fs::create_directory(folder_.path() / "a.tmp");
  EXPECT_THROW(write_atomically(path, "new"), std::system_error);
  EXPECT_EQ(read_bytes(path), "old");
}

TEST_F(Files, ALockHasOneHolderAtATime) {
  const fs::path path = folder_.write("lock", "");
  const Descriptor second(path, O_RDWR);
  {
    const Descriptor first(path, O_RDWR);
    ASSERT_TRUE(first.try_lock());
    EXPECT_FALSE(second.try_lock());
  }
  EXPECT_TRUE(second.try_lock());
}

TEST(JsonText, NestingHasALimit) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse_json(nested(kMaxJsonDepth), "a").is_array());
  EXPECT_THAT([&] { parse_json(nested(kMaxJsonDepth + 1), "a"); }, Refuses("nested deeper"));
  EXPECT_THAT([&] { parse_json(nested(1'000'000), "a"); }, Refuses("nested deeper"));
}

TEST(JsonText, EveryCutOfAnObjectIsAnInputError) {
  const std::string text = R"({"a": [1, -2.5e3, null], "b": {"c": "\u00e9é\n"}, "d": true})";
  for (size_t size = 0; size < text.size(); ++size) {
    EXPECT_THAT([&] { parse_json(text.substr(0, size), "f"); }, Refuses("f: bad JSON")) << size;
  }
  EXPECT_THAT([] { parse_json("[1e999]", "f"); }, Refuses("f: bad JSON"));
}

TEST(JsonFields, ANullIsAbsent) {
  const Json json = Json::parse(R"({"null": null, "whole": 8.0})");
  const Fields fields(json, "f");
  EXPECT_EQ(fields.count("null", 3), 3);
  EXPECT_EQ(fields.count("whole", 3), 8);
  EXPECT_EQ(fields.text("absent", "x"), "x");
  EXPECT_THAT([&] { fields.number("null"); }, Refuses(R"(f: "null" is missing)"));
}

TEST(JsonFields, ErrorsGiveTheKeyTheValueAndWhatWasExpected) {
  const Json json = Json::parse(R"({"half": 1.5, "zero": 0, "huge": 2147483648, "text": "8",
      "list": [1, 1e39], "ids": [0, 18446744073709551615], "inner": {}})");
  const Fields fields(json, "f");
  EXPECT_THAT([&] { fields.count("half"); }, Refuses(R"(f: "half" has 1.5; expected a whole)"));
  EXPECT_THAT([&] { fields.count("zero"); }, Refuses("from 1 to"));
  EXPECT_THAT([&] { fields.count("huge"); }, Refuses("to 2147483647"));
  EXPECT_THAT([&] { fields.number("text"); }, Refuses(R"(has "8"; expected a number)"));
  EXPECT_THAT([&] { fields.positive("zero"); }, Refuses("above 0"));
  EXPECT_THAT([&] { fields.flag("zero", false); }, Refuses("true or false"));
  EXPECT_THAT([&] { fields.positives("list"); }, Refuses("has 1e+39"));
  EXPECT_THAT([&] { fields.indices("ids", 9); }, Refuses("from 0 to 8"));
  EXPECT_THAT([&] { fields.object("list"); }, Refuses("f: list: expected a JSON object"));
  EXPECT_THAT([&] { fields.object("inner").text("a"); }, Refuses(R"(f: inner: "a" is missing)"));
}

// The reference implementation's values. Run folders hold these hashes.
TEST(Hash, IsXxh3) {
  EXPECT_EQ(to_hex(hash_of(std::string_view(""))), "2d06800538d394c2");
  EXPECT_EQ(to_hex(hash_of(std::string_view("abc"))), "78af5f94892f3950");
}

}  // namespace
}  // namespace ropesearch
