#include "eval/text/corpus.h"

#include <tbb/parallel_for.h>

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <set>
#include <string_view>

#include "kernels/error.h"

namespace ropesearch {
namespace {

// Text is tokenised and freed whenever this much has been read.
constexpr size_t kBatchBytes = size_t{256} << 20;

bool has_extension(const fs::path& path, std::initializer_list<std::string_view> extensions) {
  std::string extension = path.extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return std::ranges::find(extensions, extension) != extensions.end();
}

void require_readable_format(const fs::path& path) {
  if (has_extension(
          path, {".gz", ".zst", ".zstd", ".xz", ".bz2", ".lz4", ".zip", ".7z", ".tgz", ".tar"})) {
    throw InputError(
        "{}: found a compressed file or an archive; expected text or JSON Lines. "
        "Unpack it and give the result to --data",
        path.string());
  }
  if (has_extension(path, {".parquet", ".arrow"})) {
    throw InputError(
        "{}: found a Parquet or Arrow table; expected text or JSON Lines. Convert it, "
        "for example with to_json(\"data.jsonl\") of the datasets library",
        path.string());
  }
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

std::string text_field(const Json& line, const std::string& source) {
  if (line.contains("text") && line["text"].is_string()) return line["text"];
  throw InputError(R"({}: found {:.60}; expected one {{"text": "..."}} on each line)", source,
                   line.dump(-1, ' ', true));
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

}  // namespace

std::vector<Document> read_corpus(const std::vector<fs::path>& paths, const Tokenizer& tokenizer) {
  std::vector<Document> documents;
  std::vector<std::string> batch;  // the texts of the last documents
  size_t batch_bytes = 0;
  const auto flush = [&] {
    const size_t first = documents.size() - batch.size();
    tbb::parallel_for(size_t{0}, batch.size(),
                      [&](size_t i) { documents[first + i].tokens = tokenizer.encode(batch[i]); });
    batch.clear();
    batch_bytes = 0;
  };
  const auto add = [&](const std::string& name, std::string text) {
    documents.push_back({name, {}});
    batch_bytes += text.size();
    batch.push_back(std::move(text));
    if (batch_bytes >= kBatchBytes) flush();
  };
  for (const fs::path& file : distinct_files(paths)) {
    if (has_extension(file, {".jsonl", ".ndjson", ".json"})) {
      read_json_lines(file, [&](const Json& line, const std::string& source) {
        add(source, text_field(line, source));
      });
    } else {
      add(file, read_text(file));
    }
  }
  flush();
  return documents;
}

}  // namespace ropesearch
