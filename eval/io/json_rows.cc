#include "eval/io/json_rows.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "eval/io/json_parse.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr std::string_view kBlank = " \t\r\n";
// Between two rows. A little gzip can hold gigabytes of them.
constexpr size_t kMaxBlankBytes = 1 << 20;

// `text` is what has been read of `stream`. Lines may also end in a CR alone.
void read_lines(const fs::path& path, TextStream& stream, std::string& text,
                const VisitRow& visit) {
  const auto line_end = [&](size_t from) -> size_t {
    const auto is_end = [](char byte) { return byte == '\n' || byte == '\r'; };
    return std::ranges::find_if(std::string_view(text).substr(from), is_end) - text.data();
  };
  size_t begin = 0;
  size_t blank_bytes = 0;
  for (int64_t number = 1;; ++number) {
    const auto source = [&] { return fmt::format("{}:{}", path.string(), number); };
    size_t end = line_end(begin);
    while (end == text.size()) {
      text.erase(0, std::exchange(begin, 0));
      const size_t searched = text.size();
      check_size(searched, source());
      if (!stream.append_to(text)) {
        if (text.empty()) return;
        text += '\n';
      }
      end = line_end(searched);
    }
    const std::string_view line = std::string_view(text).substr(begin, end - begin);
    begin = end + 1;
    if (line.find_first_not_of(kBlank) != std::string::npos) {
      blank_bytes = 0;
      const std::string name = source();
      if (!visit(parse_json_row(line, name), name)) return;
    } else if ((blank_bytes += line.size() + 1) > kMaxBlankBytes) {
      throw InputError("{}: more than the limit of {} MiB of blank lines in a row", source(),
                       kMaxBlankBytes >> 20);
    }
  }
}

}  // namespace

void read_json_rows(TextStream& stream, const VisitRow& visit) {
  const fs::path& path = stream.name();
  std::string text;
  stream.append_to(text);
  const std::string_view start =
      std::string_view(text).substr(std::min(text.find_first_not_of(kBlank), text.size()));
  const bool is_array = start.starts_with('[');
  const bool is_indented = start.starts_with("{\n");
  if (!is_array && !is_indented) return read_lines(path, stream, text, visit);
  while (stream.append_to(text)) {
    check_size(text.size(), fmt::format("{}, as one JSON {} and not JSON Lines", path.string(),
                                        is_array ? "array" : "object"));
  }
  if (is_indented) {
    visit(parse_json_row(text, path.string()), path.string());
    return;
  }
  int64_t number = 0;
  parse_json_items(text, path.string(), [&](const Json& item) {
    return visit(item, fmt::format("{}, item {}", path.string(), ++number));
  });
}

}  // namespace ropesearch
