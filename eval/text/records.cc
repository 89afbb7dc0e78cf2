#include "eval/text/records.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <span>

#include "eval/io/fields.h"
#include "eval/io/text_stream.h"
#include "eval/io/words.h"
#include "eval/text/data_files.h"
#include "eval/text/padding.h"
#include "eval/text/parquet.h"
#include "kernels/error.h"
#include "kernels/module.h"

namespace ropesearch {
namespace {

using Visit = std::function<bool(Record&)>;

std::string key_of(const Json& line, const std::string& field) {
  return field == "text" && !line.contains(field) ? "input_ids" : field;
}

Record record_of(const Json& line, const std::string& source, const std::string& field) {
  if (const std::string key = key_of(line, field); line.contains(key) && line[key].is_array()) {
    const std::optional<Json> unpadded = without_padding(line, key, source);
    const std::vector<int64_t> ids =
        Fields(unpadded ? *unpadded : line, source).indices(key, INT32_MAX);
    return {.name = source, .ids = std::vector<Token>(ids.begin(), ids.end())};
  }
  if (line.contains(field) && line[field].is_null()) return {source};
  if (line.contains(field) && line[field].is_string()) return {source, line[field]};
  throw InputError(
      R"({}: found {:.60}; expected text or token ids under "{}", or another --text-field)", source,
      line.dump(-1, ' ', true), field);
}

void read_table(const fs::path& path, const std::string& field, const Visit& visit) {
  decltype(ropesearch_read_parquet)* read = nullptr;
  try {
    read = load_function<decltype(ropesearch_read_parquet)>("parquet", "ropesearch_read_parquet");
  } catch (const std::runtime_error& error) {
    throw InputError("{}: reading Parquet needs a build with Apache Arrow ({}). {}", path.string(),
                     error.what(), kHowToConvert);
  }
  read(path, field, [&](int64_t row, std::string_view text) {
    Record record{fmt::format("{}, row {}", path.string(), row)};
    check_size(text.size(), record.name);
    require_utf8(text, record.name);
    record.text = text;
    return visit(record);
  });
}

// A .json file of one object with no text, such as dataset_info.json, describes the data.
std::string read_rows(const DataFile& file, const std::string& field, const Visit& visit) {
  bool may_be_stray = file.in_folder && format_extension(file.path) == ".json";
  std::string fault;
  read_json_lines_while(file.path, [&](const Json& line, const std::string& source) {
    if (!fault.empty()) throw InputError("{}", fault);
    const bool is_first = std::exchange(may_be_stray, false);
    Record record;
    try {
      record = record_of(line, source, field);
    } catch (const InputError& error) {
      if (!is_first || line.contains(key_of(line, field))) throw;
      fault = error.what();
      return true;
    }
    return visit(record);
  });
  return fault;
}

void read_plain_text(const fs::path& path, const Visit& visit) {
  TextStream stream(path);
  Record record{path, "", [&](std::string& text) { return stream.append_to(text); }};
  if (format_extension(path).empty() && stream.append_to(record.text) &&
      record.text.starts_with("{\"")) {
    throw InputError(
        "{}: this may be JSON Lines, but has no extension to say so; give the file, or a pipe "
        "made with mkfifo, a name that ends in .jsonl or .txt",
        path.string());
  }
  visit(record);
}

// For a stray file it returns the message that the file would get if it were named.
std::string read_file(const DataFile& file, const std::string& field, const Visit& visit) {
  if (!file.fault.empty()) return fmt::format("{}: {}", file.path.string(), file.fault);
  const std::string extension = format_extension(file.path);
  if (Words{".jsonl .ndjson .json"}.has(extension)) return read_rows(file, field, visit);
  if (extension == ".parquet") {
    read_table(file.path, field, visit);
  } else if (file.in_folder && !Words{".txt .md"}.has(extension) && is_binary(file.path)) {
    return file.path.string() + ": found a binary file; expected UTF-8 text or JSON Lines";
  } else {
    read_plain_text(file.path, visit);
  }
  return "";
}

}  // namespace

void read_records(const CorpusSource& source, const Visit& visit, const Notify& notify) {
  constexpr size_t kMostNamed = 3;
  bool wanted = true;
  bool found = false;
  const Visit offer = [&](Record& record) {
    found = true;
    return wanted = visit(record);
  };
  std::vector<std::string> strays;
  std::string first_fault;
  for (const DataFile& file : list_data_files(source)) {
    const std::string fault = read_file(file, source.text_field, offer);
    if (!fault.empty()) strays.push_back(file.path);
    if (first_fault.empty()) first_fault = fault;
    if (!wanted) break;
  }
  if (strays.empty()) return;
  if (!found) throw InputError("{}", first_fault);
  notify(fmt::format("Skipped {} file{} with no documents: {}{}", strays.size(),
                     strays.size() == 1 ? "" : "s",
                     fmt::join(std::span(strays).first(std::min(strays.size(), kMostNamed)), ", "),
                     strays.size() > kMostNamed ? ", ..." : ""));
}

}  // namespace ropesearch
