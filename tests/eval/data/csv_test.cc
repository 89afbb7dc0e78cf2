#include "eval/data/csv.h"

#include <boost/algorithm/string/replace.hpp>

#include "tests/support/fixtures.h"
#include "tests/support/properties.h"

namespace ropesearch {
namespace {

using Cells = std::vector<std::string>;

// After the header, it arrives `step` bytes at a time.
Cells column_of(const std::string& header, const std::string& rows, size_t step = 1 << 16) {
  TextStream stream("d.csv", [&, at = size_t{0}, first = header]() mutable {
    if (!first.empty()) return std::exchange(first, {});
    return rows.substr(std::min(std::exchange(at, at + step), rows.size()), step);
  });
  CsvColumn column(stream, "text");
  if (!column.fault().empty()) throw InputError("{}", column.fault());
  Cells cells;
  while (const std::optional<std::string> cell = column.next()) cells.push_back(*cell);
  return cells;
}

auto texts_of(const std::string& letters) {
  return rc::gen::container<std::string>(rc::gen::elementOf(letters));
}

TEST(Csv, ReadsBackWhatRfc4180Writes) {
  expect_property([] {
    const auto cells = *rc::gen::container<Cells>(texts_of("ab \",;\t|\n"));
    const std::string between(1, *rc::gen::element(',', ';', '\t', '|'));
    const std::string end = *rc::gen::element("\n", "\r\n", "\r");
    std::string rows;
    for (const std::string& cell : cells) {
      const bool quoted = cell.find_first_of(between + "\"\n") != std::string::npos;
      rows += fmt::format("1{0}{1}{2}{1}{0}x{3}", between, quoted ? "\"" : "",
                          boost::replace_all_copy(cell, "\"", "\"\""), end);
    }
    const std::string header = fmt::format("id{0}text{0}last{1}", between, end);
    RC_ASSERT(column_of(header, rows, *rc::gen::inRange<size_t>(1, 9)) == cells);
  });
}

TEST(Csv, AnyTextIsReadOrRefusedByItsLine) {
  expect_property([] {
    const std::string rows = *rc::gen::resize(12, texts_of("a\",\n"));
    try {
      RC_ASSERT(std::ssize(column_of("id,text\n", rows)) <= std::ranges::count(rows, ','));
    } catch (const InputError& error) {
      RC_ASSERT(std::string_view(error.what()).starts_with("d.csv:"));
    }
  });
}

TEST(Csv, TakesHeadersAsSpreadsheetsWriteThem) {
  EXPECT_EQ(column_of("sep=;\n;;\n\"a, b, c\"; Text ;\n", "1;x, y;\n;;\n\n2; \"z\""),
            (Cells{"x, y", "z"}));
  EXPECT_EQ(column_of("text\n", "a, b\n5\" c\n"), (Cells{"a, b", "5\" c"}));
  EXPECT_EQ(column_of("id, text\n", "1, a b\n"), Cells{"a b"});
  EXPECT_EQ(column_of("Text,text\n", "a,b\n"), Cells{"b"});
}

TEST(Csv, NamesTheLineOfABrokenRow) {
  const auto reading = [](const char* rows) { return [rows] { column_of("id,text\n", rows); }; };
  EXPECT_THAT(reading("1,\"a\nb\"\n2,a, b\n"), Refuses("d.csv:4: found 3 cells"));
  EXPECT_THAT(reading("1,a\nb\n"), Refuses("d.csv:3: found 1 cells"));
  EXPECT_THAT(reading("1,\"a\" b\n"), Refuses("d.csv:2: found text after a closing quote"));
  EXPECT_THAT(reading("1,\"a\nb"), Refuses("d.csv:2: a quote is never closed"));
  EXPECT_THAT([] { column_of("id;body\n", ""); }, Refuses("--text-field one of [id, body]"));
}

}  // namespace
}  // namespace ropesearch
