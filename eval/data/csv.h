// One column of a CSV or TSV file, as RFC 4180 and spreadsheets write them.
#pragma once

#include <optional>
#include <vector>

#include "eval/io/text_stream.h"

namespace ropesearch {

class CsvColumn {
 public:
  // Reads the header, which also shows whether commas, semicolons, tabs or bars part the cells.
  // `stream` must outlive it.
  CsvColumn(TextStream& stream, const std::string& name);

  // If the header lacks the column, the message that says so. There are then no cells.
  const std::string& fault() const { return fault_; }

  // The next row's cell. Empty rows are passed over. Throws InputError for a broken row.
  std::optional<std::string> next();
  // The "file:line" where that row began.
  std::string source() const;

 private:
  static constexpr int kEnd = -1;

  int peek();
  int take();
  void read_quoted(std::string& cell);
  std::vector<std::string> read_row();

  TextStream& stream_;
  std::string text_;
  size_t at_ = 0;
  size_t row_bytes_ = 0;
  int64_t line_ = 1;
  int64_t row_line_ = 1;
  std::optional<char> separator_;  // None for a table of one column.
  bool is_padded_ = false;  // The header has a space after its separator, and so will the rows.
  size_t column_ = 0;
  size_t columns_ = 0;
  std::string fault_;
};

// Whether `text` begins with a header that has this column.
bool has_csv_header(std::string_view text, const std::string& name);

}  // namespace ropesearch
