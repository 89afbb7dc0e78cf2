#include "eval/io/files.h"

#include <cmath>
#include <deque>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "eval/io/json_parse.h"
#include "eval/io/json_rows.h"
#include "eval/io/staged.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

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
  read_json_rows(stream, visit);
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
