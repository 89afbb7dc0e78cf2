#include "eval/io/files.h"

#include <fcntl.h>
#include <utf8proc.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "eval/io/descriptor.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

void check_utf8(std::string_view text, const fs::path& path) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (utf8proc_ssize_t offset = 0; offset < std::ssize(text);) {
    utf8proc_int32_t code = 0;
    const auto length = utf8proc_iterate(bytes + offset, std::ssize(text) - offset, &code);
    if (length < 0 || code == 0) {
      throw InputError("{}: not UTF-8 text at byte {}{}; save it as UTF-8", path.string(), offset,
                       length < 0 ? "" : ", which is a NUL as in UTF-16 or a binary file");
    }
    offset += length;
  }
}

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

}  // namespace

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
  std::string text = read_bytes(path);
  check_utf8(text, path);
  size_t kept = 0;
  for (size_t i = text.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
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

void read_json_lines(const fs::path& path,
                     const std::function<void(const Json&, const std::string&)>& visit) {
  std::string text = read_text(path);
  if (const size_t first = text.find_first_not_of(" \t\n");
      first != std::string::npos && text[first] == '[' && Json::accept(text)) {
    int64_t number = 0;
    for (const Json& item : parse_json(text, path.string())) {
      visit(item, fmt::format("{}, item {}", path.string(), ++number));
    }
    return;
  }
  std::istringstream lines(std::move(text));
  std::string line;
  for (int64_t number = 1; std::getline(lines, line); ++number) {
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    const std::string source = fmt::format("{}:{}", path.string(), number);
    try {
      check_json(line, source);
    } catch (const InputError& error) {
      throw InputError("{}. Expected one JSON object on each line", error.what());
    }
    visit(Json::parse(line), source);
  }
}

void write_atomically(const fs::path& path, std::string_view bytes) {
  write_together({{path, std::string(bytes)}});
}

void write_together(const std::vector<std::pair<fs::path, std::string>>& files) {
  try {
    for (const auto& [path, bytes] : files) {
      const Descriptor file(path.string() + ".tmp", O_WRONLY | O_CREAT | O_TRUNC);
      file.write(bytes);
      file.sync();
    }
  } catch (const std::system_error&) {
    std::error_code ignored;
    for (const auto& [path, bytes] : files) fs::remove(path.string() + ".tmp", ignored);
    throw;
  }
  for (const auto& [path, bytes] : files) fs::rename(path.string() + ".tmp", path);
}

std::string json_text(const Json& value) {
  // Paths need not be UTF-8.
  return value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

void write_json(const fs::path& path, const Json& value) {
  write_atomically(path, json_text(value));
}

}  // namespace ropesearch
