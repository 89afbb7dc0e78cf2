#include "eval/io/files.h"

#include <cmath>
#include <deque>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "eval/io/staged.h"
#include "eval/io/text_stream.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

// Follows a parse without building anything.
struct JsonChecker : nlohmann::json_sax<Json> {
  int depth = 0;
  std::string error = fmt::format("nested deeper than the limit of {} levels", kMaxJsonDepth);

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool key(string_t&) override { return true; }
  bool start_object(size_t) override { return ++depth <= kMaxJsonDepth; }
  bool start_array(size_t) override { return ++depth <= kMaxJsonDepth; }
  bool end_object() override { return --depth >= 0; }
  bool end_array() override { return --depth >= 0; }
  bool parse_error(size_t, const std::string&, const Json::exception& cause) override {
    const std::string_view what = cause.what();
    error = what.substr(what.find("] ") + 2, 200);
    return false;
  }
};

std::string dump(const Json& value, int indent) {
  // Paths need not be UTF-8.
  return value.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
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

void check_json(std::string_view text, const std::string& source) {
  JsonChecker checker;
  if (!Json::sax_parse(text, &checker)) throw InputError("{}: bad JSON: {}", source, checker.error);
}

Json parse_json(std::string_view text, const std::string& source) {
  check_json(text, source);
  return Json::parse(text);
}

Json read_json(const fs::path& path) { return parse_json(read_text(path), path.string()); }

nlohmann::json read_large_json(const fs::path& path) {
  const std::string text = read_text(path);
  check_json(text, path.string());
  nlohmann::json json = nlohmann::json::parse(text);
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
  constexpr const char* kBlank = " \t\r\n";
  TextStream stream(path);
  std::string text;
  stream.append_to(text);
  if (const size_t first = text.find_first_not_of(kBlank);
      first != std::string::npos && text[first] == '[') {
    while (stream.append_to(text))
      check_size(text.size(), path.string() + ", as one JSON array and not JSON Lines");
    if (JsonChecker checker; Json::sax_parse(text, &checker)) {
      int64_t number = 0;
      for (const Json& item : Json::parse(text)) {
        if (!visit(item, fmt::format("{}, item {}", path.string(), ++number))) break;
      }
      return;
    }
  }
  size_t begin = 0;
  for (int64_t number = 1;; ++number) {
    const std::string source = fmt::format("{}:{}", path.string(), number);
    size_t end = text.find('\n', begin);
    while (end == std::string::npos) {
      text.erase(0, std::exchange(begin, 0));
      const size_t searched = text.size();
      check_size(searched, source);
      if (!stream.append_to(text)) {
        if (text.empty()) return;
        text += '\n';
      }
      end = text.find('\n', searched);
    }
    const std::string_view line = std::string_view(text).substr(begin, end - begin);
    begin = end + 1;
    if (line.find_first_not_of(kBlank) == std::string::npos) continue;
    try {
      check_json(line, source);
    } catch (const InputError& error) {
      throw InputError("{}. Expected one JSON object on each line", error.what());
    }
    if (!visit(Json::parse(line), source)) return;
  }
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
