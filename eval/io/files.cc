#include "eval/io/files.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "eval/io/json_parse.h"
#include "eval/io/staged.h"
#include "eval/io/text_stream.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr std::string_view kBlank = " \t\r\n";
// Between two rows. A little gzip can hold gigabytes of them.
constexpr size_t kMaxBlankBytes = 1 << 20;

using VisitRow = std::function<bool(const Json&, const std::string&)>;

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

std::string dump(const Json& value, int indent) {
  // Paths need not be UTF-8.
  return value.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

// Python writes these words for numbers, and reads them back, so configs have them.
bool may_be_pythons(std::string_view text) {
  return text.find("Infinity") != std::string::npos || text.find("NaN") != std::string::npos;
}

}  // namespace

void check_size(size_t bytes, const std::string& source) {
  if (bytes > kMaxTextBytes)
    throw InputError("{}: longer than the limit of {} MiB", source, kMaxTextBytes >> 20);
}

std::string read_bytes(const fs::path& path) {
  if (fs::is_directory(path))
    throw InputError("{}: expected a file, found a folder", path.string());
  std::ifstream file(path, std::ios::binary);
  if (!file) throw InputError("{}: {}", path.string(), std::generic_category().message(errno));
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return std::move(bytes).str();
}

std::string read_text(const fs::path& path) {
  std::string text;
  for (TextStream stream(path); stream.append_to(text);) check_size(text.size(), path.native());
  return text;
}

Json read_json(const fs::path& path) {
  const std::string text = read_text(path);
  try {
    return parse_json(text, path.string());
  } catch (const InputError&) {
    if (!may_be_pythons(text)) throw;
    return parse_json_row(text, path.string());
  }
}

nlohmann::json read_large_json(const fs::path& path) {
  const std::string text = read_text(path);
  nlohmann::json json;
  try {
    check_json(text, path.string());
    json = nlohmann::json::parse(text);
  } catch (const InputError&) {
    if (!may_be_pythons(text)) throw;
    json = parse_json_row(text, path.string());
  }
  if (!json.is_object()) throw InputError("{}: expected a JSON object", path.string());
  return json;
}

void read_json_lines(const fs::path& path,
                     const std::function<void(const Json&, const std::string&)>& visit) {
  read_json_lines_while(path, [&](const Json& line, const std::string& source) {
    visit(line, source);
    return true;
  });
}

void read_json_lines_while(const fs::path& path,
                           const std::function<bool(const Json&, const std::string&)>& visit) {
  TextStream stream(path);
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

void write_atomically(const fs::path& path, std::string_view bytes) {
  write_together({{path, std::string(bytes)}});
}

void write_together(const std::vector<std::pair<fs::path, std::string>>& files) {
  std::deque<Staged> staged;
  for (const auto& [path, bytes] : files) staged.emplace_back(path).write(bytes);
  for (const Staged& file : staged) file.publish();
}

std::string json_text(const Json& value) { return dump(value, 2); }

std::string json_line(const Json& value) { return dump(value, -1); }

double number_or_nan(const Json& value) { return value.is_null() ? NAN : value.get<double>(); }

void write_json(const fs::path& path, const Json& value) {
  write_atomically(path, json_text(value));
}

}  // namespace ropesearch
