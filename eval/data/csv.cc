#include "eval/data/csv.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/split.hpp>
#include <boost/algorithm/string/trim.hpp>

#include "eval/io/files.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr std::string_view kSeparators = "\t,;|";
constexpr std::string_view kExcelHint = "sep=";
constexpr size_t kMostColumns = 1 << 16;

bool is_blank(const std::string& cell) {
  return cell.find_first_not_of(" \t") == std::string::npos;
}

// The very name, or else one that differs only in case and in the spaces around it.
size_t column_in(const std::vector<std::string>& header, const std::string& name) {
  const auto exact = std::ranges::find(header, name);
  const auto near = std::ranges::find_if(header, [&](const std::string& cell) {
    return boost::iequals(boost::trim_copy(cell), name);
  });
  return (exact != header.end() ? exact : near) - header.begin();
}

// The first line with a word in it, without its quotes.
std::string header_line(std::string_view text) {
  while (!text.empty()) {
    std::string line(text.substr(0, text.find_first_of("\r\n")));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    std::erase(line, '"');
    if (!line.starts_with(kExcelHint) && line.find_first_not_of(" \t,;|") != std::string::npos)
      return line;
  }
  return "";
}

bool has_column(const std::string& line, char separator, const std::string& name) {
  std::vector<std::string> cells;
  boost::split(cells, line, [separator](char letter) { return letter == separator; });
  return column_in(cells, name) < cells.size();
}

// The commonest of those that set the column apart, or failing that, of all.
std::optional<char> separator_of(const std::string& line, const std::string& name) {
  const char best = std::ranges::max(kSeparators, {}, [&](char separator) {
    return std::pair(has_column(line, separator, name), std::ranges::count(line, separator));
  });
  return line.find(best) == std::string::npos ? std::nullopt : std::optional(best);
}

}  // namespace

bool has_csv_header(std::string_view text, const std::string& name) {
  const std::string line = header_line(text);
  return has_column(line, separator_of(line, name).value_or(','), name);
}

CsvColumn::CsvColumn(TextStream& stream, const std::string& name)
    : stream_(stream), separator_(separator_of(header_line(stream.start()), name)) {
  std::vector<std::string> header = read_row();
  if (!header.empty() && header.front().starts_with(kExcelHint)) header = read_row();
  while (!header.empty() && is_blank(header.back())) header.pop_back();
  columns_ = header.size();
  column_ = column_in(header, name);
  is_padded_ = column_ < columns_ && header[column_].starts_with(' ');
  if (column_ < columns_) return;
  fault_ = fmt::format(
      "{}: found no column named \"{}\" in this CSV header; give --text-field one of [{:.300}], or "
      "begin the file with a header",
      source(), name, fmt::format("{}", fmt::join(header, ", ")));
}

std::optional<std::string> CsvColumn::next() {
  std::vector<std::string> cells = read_row();
  if (cells.empty() || !fault_.empty()) return std::nullopt;
  while (cells.size() > columns_ && is_blank(cells.back())) cells.pop_back();
  if (cells.size() != columns_) {
    throw InputError(
        "{}: found {} cells, and the header has {}; a text with a separator or a line break in it "
        "needs \"quotes\"",
        source(), cells.size(), columns_);
  }
  return std::move(cells[column_]);
}

std::string CsvColumn::source() const {
  return fmt::format("{}:{}", stream_.name().string(), row_line_);
}

int CsvColumn::peek() {
  while (at_ == text_.size()) {
    check_size(row_bytes_, source());
    text_.clear();
    at_ = 0;
    if (!stream_.append_to(text_)) return kEnd;
  }
  return static_cast<unsigned char>(text_[at_]);
}

// Lines may also end in a CR alone.
int CsvColumn::take() {
  const int letter = peek();
  if (letter == kEnd) return kEnd;
  ++at_;
  ++row_bytes_;
  if (letter != '\n' && letter != '\r') return letter;
  ++line_;
  return '\n';
}

// From after its opening quote.
void CsvColumn::read_quoted(std::string& cell) {
  for (int letter = take(); letter != '"' || peek() == '"'; letter = take()) {
    if (letter == kEnd)
      throw InputError("{}: a quote is never closed; is the file cut short?", source());
    cell += static_cast<char>(letter == '"' ? take() : letter);
  }
  while (peek() == ' ') take();
  if (const int after = peek();
      after != kEnd && after != '\n' && after != '\r' && after != separator_) {
    throw InputError("{}: found text after a closing quote; within quotes, write a quote as \"\"",
                     source());
  }
}

// The next that is not empty. No cells at the file's end.
std::vector<std::string> CsvColumn::read_row() {
  row_bytes_ = 0;
  while (peek() != kEnd) {
    row_line_ = line_;
    std::vector<std::string> cells(1);
    bool may_open = true;  // Only spaces of the cell have been read.
    for (int letter = take(); letter != '\n' && letter != kEnd; letter = take()) {
      if (letter == separator_) {
        cells.emplace_back();
        if (cells.size() > kMostColumns)
          throw InputError("{}: more than the limit of {} columns", source(), kMostColumns);
      } else if (letter == '"' && may_open) {
        cells.back().clear();
        read_quoted(cells.back());
      } else if (letter != ' ' || !may_open || !is_padded_) {
        cells.back() += static_cast<char>(letter);
      }
      may_open = letter == separator_ || (may_open && letter == ' ');
    }
    if (!std::ranges::all_of(cells, is_blank)) return cells;
  }
  return {};
}

}  // namespace ropesearch
