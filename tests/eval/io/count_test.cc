#include "eval/io/count.h"

#include <cmath>

#include "tests/support/fixtures.h"
#include "tests/support/properties.h"

namespace ropesearch {
namespace {

using testing::ElementsAre;

int64_t count(const std::string& text) { return parse_count("n", text, 0, INT64_MAX); }
std::vector<int64_t> lengths(const std::string& text) {
  return parse_counts("lengths", text, 64, INT32_MAX);
}

TEST(Count, TakesUnitsFractionsAndUnderscores) {
  for (const char* text : {"131072", "131_072", "128k", "128K", "128Ki", " 128 k ", "0.125M"})
    EXPECT_EQ(count(text), 131072) << text;
  EXPECT_EQ(count("9223372036854775807"), INT64_MAX);
}

TEST(Count, RefusesWhatCouldMeanSomethingElse) {
  for (const char* text :
       {"", "k", "-1", "1.000", "1.1k", "1B", "4kb", "1k2", "0x10", "1 024", "9223372036854775808"})
    EXPECT_THAT([&] { count(text); }, Refuses("expected a whole number")) << text;
  EXPECT_THAT([] { count("131,072"); }, Refuses("no comma"));
}

TEST(Count, AListHasCommasOrSpaces) {
  for (const char* text : {"256,1k", "256, 1k", "256 1024", "256,1k,"})
    EXPECT_THAT(lengths(text), ElementsAre(256, 1024)) << text;
  EXPECT_THAT(lengths("64,512"), ElementsAre(64, 512));
  EXPECT_THAT(lengths("100,200,300"), ElementsAre(100, 200, 300));
  EXPECT_THAT(lengths("262, 144"), ElementsAre(262, 144));
  EXPECT_THAT([] { lengths(","); }, Refuses("is empty"));
}

TEST(Count, ACommaWithinALengthIsNamed) {
  for (const char* text : {"1,024", "4,096", "16,384", "65,536", "128,000", "262,144", "524,288",
                           "1,048,576", "512,8,192"})
    EXPECT_THAT([&] { lengths(text); }, Refuses("a comma separates")) << text;
}

TEST(Size, HasItsUsualSpellings) {
  for (const char* text : {"4G", "4GB", "4gb", "4GiB", "4Gi", "4 GB", "4096MB", "4294967296B"})
    EXPECT_EQ(parse_bytes("memory", text), 4294967296) << text;
  EXPECT_EQ(parse_bytes("memory", "1.5T"), 1649267441664);
  EXPECT_EQ(parse_bytes("memory", "0.1k"), 102);
  for (const char* text : {"", "0", "GB", "4GBs", "4,5G", "0.9", "9999999999T"})
    EXPECT_THAT([&] { parse_bytes("memory", text); }, Refuses("expected a size")) << text;
}

TEST(Duration, HasItsUsualSpellings) {
  for (const char* text : {"5400", "90m", "1.5h", "1h30m", "1H 30MIN", "90 minutes", "1:30:00",
                           "90:00", "0-1:30", "0-01:30:00"})
    EXPECT_EQ(parse_seconds("t", text), 5400) << text;
  EXPECT_EQ(parse_seconds("t", "2-12"), 216000);
  EXPECT_EQ(parse_seconds("t", "UNLIMITED"), INFINITY);
  for (const char* text : {"", "soon", "-5", "1h30", "5ms", "1:", "1:2:3:4", "1:2-3", "1-2-3"})
    EXPECT_THAT([&] { parse_seconds("t", text); }, Refuses("expected a time")) << text;
}

TEST(Duration, EverySpellingOfARandomTimeAgrees) {
  expect_property([](uint32_t all) {
    const uint32_t minutes = all / 60;
    const uint32_t hours = minutes / 60;
    for (const std::string& text :
         {fmt::format("{}:{:02}", minutes, all % 60),
          fmt::format("{}:{:02}:{:02}", hours, minutes % 60, all % 60),
          fmt::format("{}-{:02}:{:02}:{:02}", hours / 24, hours % 24, minutes % 60, all % 60),
          fmt::format("{}d{}h{}m{}s", hours / 24, hours % 24, minutes % 60, all % 60)})
      RC_ASSERT(parse_seconds("t", text) == static_cast<double>(all));
  });
}

TEST(Count, RandomTextGivesAValueInRangeOrAnInputError) {
  expect_property([] {
    const auto text = *rc::gen::scale(
        0.1, rc::gen::container<std::string>(rc::gen::elementOf(std::string("0129.,_:- kGhmB"))));
    const auto holds = [](const auto& check) {
      try {
        return check();
      } catch (const InputError&) {
        return true;
      }
    };
    RC_ASSERT(holds([&] { return std::ranges::min(lengths(text)) >= 64; }));
    RC_ASSERT(holds([&] { return parse_bytes("b", text) > 0; }));
    RC_ASSERT(holds([&] { return parse_seconds("t", text) >= 0; }));
  });
}

}  // namespace
}  // namespace ropesearch
