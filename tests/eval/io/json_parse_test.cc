#include "eval/io/json_parse.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "tests/support/fixtures.h"
#include "tests/support/properties.h"

namespace ropesearch {
namespace {

// Few keys, so that some come twice.
std::string random_json(int depth) {
  const int kind = *rc::gen::resize(100, rc::gen::inRange(0, depth > 0 ? 8 : 4));
  if (kind == 0) return Json(*rc::gen::arbitrary<double>()).dump();
  if (kind == 1) return Json(*rc::gen::arbitrary<int64_t>()).dump();
  if (kind == 2) return Json(*rc::gen::arbitrary<uint64_t>()).dump();
  if (kind == 3)
    return *rc::gen::element("null", "true", "1E2", R"("\u0000\ud83d\ude42é\n")", "5e-324");
  const bool is_object = kind % 2 == 0;
  std::string inside;
  for (int left = *rc::gen::resize(100, rc::gen::inRange(0, 5)); left > 0; --left) {
    if (is_object) inside += fmt::format("\"{}\": ", *rc::gen::element('z', 'a', 'm'));
    inside += random_json(depth - 1) + (left > 1 ? ", " : "");
  }
  return is_object ? "{" + inside + "}" : "[" + inside + "]";
}

TEST(JsonParse, GivesWhatTheLibrarysOwnParserGives) {
  expect_property([] {
    const std::string text = random_json(3);
    const std::string expected = Json::parse(text).dump();
    RC_ASSERT(parse_json(text, "f").dump() == expected);
    RC_ASSERT(parse_json_row(text, "f").dump() == expected);
    std::vector<std::string> items;
    parse_json_items("[" + text + ", " + text + "]", "f", [&](const Json& item) {
      items.push_back(item.dump());
      return true;
    });
    RC_ASSERT(items == std::vector(2, expected));
  });
}

TEST(JsonParse, ARowMayHoldWhatPythonWrites) {
  const Json row = parse_json_row(R"({"a": NaN, "b": Infinity, "c": -Infinity, "d": 1})", "f");
  EXPECT_TRUE(std::isnan(row["a"].get<double>()));
  EXPECT_EQ(row["b"], INFINITY);
  EXPECT_EQ(row["c"], -INFINITY);
  EXPECT_EQ(row["d"], 1);
  EXPECT_THAT([] { parse_json_row(R"({"a": "\udc00"})", "f"); }, Refuses("f: "));
}

TEST(JsonParse, EveryCutOfARowIsAnInputError) {
  const std::string text = R"({"a": [1, -2.5e3, NaN], "b": {"c": "\u00e9é\n"}, "d": true})";
  for (size_t size = 0; size < text.size(); ++size)
    EXPECT_THAT([&] { parse_json_row(text.substr(0, size), "f"); }, Refuses("f: bad JSON")) << size;
}

// Quadratic time would make this one take an hour.
TEST(JsonParse, AnObjectMayHaveVeryManyKeys) {
  constexpr int kKeys = 500'000;
  std::string text = "{";
  for (int key = kKeys; key > 0; --key) text += fmt::format("\"{0}\": {0},", key);
  text.back() = '}';
  for (const auto parse : {parse_json, parse_json_row}) {
    const Json object = parse(text, "f");
    EXPECT_EQ(object.size(), kKeys);
    EXPECT_EQ(object.front(), kKeys);
    EXPECT_EQ(object["7"], 7);
  }
}

TEST(JsonParse, TheNumberOfValuesHasALimitWhichHoldsForEachItemOfAnArray) {
  std::string text = "[";
  for (size_t count = 0; count < kMaxJsonNumbers / 4; ++count) text += "[],";
  text.back() = ']';
  EXPECT_THAT([&] { check_json(text, "f"); }, Refuses("4M strings, lists and objects"));
  EXPECT_THAT([&] { parse_json_row(text, "f"); }, Refuses("4M strings, lists and objects"));
  size_t items = 0;
  parse_json_items(text, "f", [&](const Json&) { return ++items > 0; });
  EXPECT_EQ(items, kMaxJsonNumbers / 4);
}

}  // namespace
}  // namespace ropesearch
