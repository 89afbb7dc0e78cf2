#include "eval/text/records.h"

#include <nlohmann/json.hpp>
#include <set>

#include "eval/io/fields.h"
#include "eval/io/text_stream.h"
#include "eval/io/words.h"
#include "eval/text/parquet.h"
#include "kernels/error.h"
#include "kernels/module.h"

namespace ropesearch {
namespace {

using Visit = std::function<bool(Record&)>;

constexpr const char* kHowToConvert =
    "Convert it to JSON Lines, for example with to_json(\"data.jsonl\") of the datasets library";

void require_readable_format(const fs::path& path) {
  const std::string extension = format_extension(path);
  if (Words{".xz .bz2 .lz4 .zip .7z .tgz .tar"}.has(extension)) {
    throw InputError(
        "{}: found an archive, or a compression other than gzip and zstd. Unpack it and give the "
        "result to --data",
        path.string());
  }
  if (extension == ".arrow")
    throw InputError("{}: found an Arrow table. {}", path.string(), kHowToConvert);
}

// Links are followed. `seen` holds folders' real paths, so a link to a parent ends the walk.
void list_files(const fs::path& path, std::set<fs::path>& seen, std::vector<fs::path>& files) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) throw InputError("--data {}: {}", path.string(), error.message());
  if (!fs::is_directory(status)) {
    require_readable_format(path);
    files.push_back(path);
    return;
  }
  if (!seen.insert(fs::canonical(path)).second) return;
  std::set<fs::path> children;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    if (!entry.path().filename().native().starts_with('.')) children.insert(entry.path());
  }
  if (error) throw InputError("--data {}: {}", path.string(), error.message());
  for (const fs::path& child : children) list_files(child, seen, files);
}

std::vector<fs::path> distinct_files(const std::vector<fs::path>& paths) {
  std::vector<fs::path> files;
  std::set<fs::path> listed;
  for (const fs::path& path : paths) {
    std::set<fs::path> folders;
    std::vector<fs::path> found;
    list_files(path, folders, found);
    if (found.empty()) {
      throw InputError("--data {}: found no files in the folder; expected text or JSON Lines",
                       path.string());
    }
    for (const fs::path& file : found) {
      // A pipe, as in --data <(zcat book.gz), has no real path.
      if (listed.insert(fs::is_fifo(file) ? file : fs::canonical(file)).second)
        files.push_back(file);
    }
  }
  return files;
}

Record record_of(const Json& line, const std::string& source, const std::string& field) {
  const std::string key = field == "text" && !line.contains(field) ? "input_ids" : field;
  if (line.contains(key) && line[key].is_array()) {
    const std::vector<int64_t> ids = Fields(line, source).indices(key, INT32_MAX);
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

}  // namespace

void read_records(const std::vector<fs::path>& paths, const std::string& field,
                  const Visit& visit) {
  bool wanted = true;
  const Visit offer = [&](Record& record) { return wanted = visit(record); };
  for (const fs::path& file : distinct_files(paths)) {
    const std::string extension = format_extension(file);
    if (Words{".jsonl .ndjson .json"}.has(extension)) {
      read_json_lines_while(file, [&](const Json& line, const std::string& source) {
        Record record = record_of(line, source, field);
        return offer(record);
      });
    } else if (extension == ".parquet") {
      read_table(file, field, offer);
    } else {
      TextStream stream(file);
      Record record{file, "", [&](std::string& text) { return stream.append_to(text); }};
      if (extension.empty() && stream.append_to(record.text) && record.text.starts_with("{\"")) {
        throw InputError(
            "{}: this may be JSON Lines, but has no extension to say so; give the file, or a pipe "
            "made with mkfifo, a name that ends in .jsonl or .txt",
            file.string());
      }
      offer(record);
    }
    if (!wanted) return;
  }
}

}  // namespace ropesearch
