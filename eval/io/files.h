// Reading users' files, and writing ours so that a kill never leaves half of one.
#pragma once

#include <filesystem>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace ropesearch {

namespace fs = std::filesystem;

// Keeps the order of keys, so that a config that we rewrite reads like the original.
using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 64;
// Of a text that is held whole: a JSON file, a line of JSON Lines, a document.
inline constexpr size_t kMaxTextBytes = size_t{128} << 20;

// Throws InputError past kMaxTextBytes.
void check_size(size_t bytes, const std::string& source);

// The file's bytes. Throws InputError if it cannot be read.
std::string read_bytes(const fs::path& path);

// The file as TextStream reads it. Throws InputError past kMaxTextBytes.
std::string read_text(const fs::path& path);

// Throws InputError, naming `source`, for bad syntax or nesting past kMaxJsonDepth.
void check_json(std::string_view text, const std::string& source);
Json parse_json(std::string_view text, const std::string& source);
Json read_json(const fs::path& path);
// For objects with many keys, which take quadratic time to keep in order.
nlohmann::json read_large_json(const fs::path& path);

// Calls `visit` with each line that is not blank and with its "file:line", for messages. A file
// that is one JSON array gives its items instead.
void read_json_lines(const fs::path& path,
                     const std::function<void(const Json&, const std::string&)>& visit);
// The same, but it reads no further once `visit` returns false.
void read_json_lines_while(const fs::path& path,
                           const std::function<bool(const Json&, const std::string&)>& visit);

// Writes a temporary file, syncs it and renames it.
void write_atomically(const fs::path& path, std::string_view bytes);
// The same for several files: if one cannot be written, none is replaced.
void write_together(const std::vector<std::pair<fs::path, std::string>>& files);
// Indented, and on one line. Both end in a newline.
std::string json_text(const Json& value);
std::string json_line(const Json& value);
// JSON has null for NaN.
double number_or_nan(const Json& value);
void write_json(const fs::path& path, const Json& value);

}  // namespace ropesearch
