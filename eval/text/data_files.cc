#include "eval/text/data_files.h"

#include <algorithm>
#include <map>
#include <set>

#include "eval/io/text_stream.h"
#include "eval/io/words.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

// Other binary files are known by their bytes.
std::string fault_of_format(const fs::path& path) {
  const std::string extension = format_extension(path);
  if (Words{".xz .bz2 .lz4 .zip .7z .tgz .tar"}.has(extension)) {
    return "found an archive, or a compression other than gzip and zstd. Unpack it and give the "
           "result to --data";
  }
  if (extension == ".arrow") return fmt::format("found an Arrow table. {}", kHowToConvert);
  if (Words{".csv .tsv .xls .xlsx .ods"}.has(extension)) {
    return fmt::format("found a table ({}), which as CSV or a spreadsheet is not read. {}",
                       extension, kHowToConvert);
  }
  if (Words{".pdf .epub .doc .docx .odt .rtf"}.has(extension))
    return fmt::format("found a formatted document ({}); save its text as UTF-8", extension);
  if (Words{".png .jpg .jpeg .gif .webp .svg"}.has(extension))
    return "found a picture; expected text or JSON Lines";
  return "";
}

bool is_model(const fs::path& folder) {
  std::error_code unreadable;
  return fs::exists(folder / "config.json", unreadable) &&
         std::ranges::any_of(fs::directory_iterator(folder, unreadable),
                             [](const fs::directory_entry& entry) {
                               return entry.path().extension() == ".safetensors";
                             });
}

class Lister {
 public:
  explicit Lister(const CorpusSource& source) : source_(source) {}

  std::vector<DataFile> list(const fs::path& path) {
    if (fs::is_directory(status_of(path))) {
      walk(path);
    } else if (const std::string fault = fault_of_format(path); !fault.empty()) {
      throw InputError("{}: {}", path.string(), fault);
    } else {
      files_.push_back({path});
    }
    return std::move(files_);
  }

 private:
  static fs::file_status status_of(const fs::path& path) {
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (error) throw InputError("--data {}: {}", path.string(), error.message());
    return status;
  }

  // Links are followed, and one to a parent ends the walk.
  void walk(const fs::path& folder) {
    if (!folders_.insert(fs::canonical(folder)).second) return;
    std::error_code error;
    std::set<fs::path> children;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
      if (!entry.path().filename().native().starts_with('.')) children.insert(entry.path());
    }
    if (error) throw InputError("--data {}: {}", folder.string(), error.message());
    for (const fs::path& child : children) {
      // A running job's files come and go, so these are not even looked at.
      if (child.extension() == ".tmp" || (source_.is_output && source_.is_output(child))) {
        files_.push_back({child, true, "found a command's output; expected documents"});
      } else if (const fs::file_status status = status_of(child); fs::is_regular_file(status)) {
        files_.push_back({child, true, fault_of_format(child)});
      } else if (!fs::is_directory(status)) {
        files_.push_back({child, true, "found a pipe or a device; name it itself to read it"});
      } else if (is_model(child)) {
        files_.push_back({child, true, "found a model; expected documents"});
      } else {
        walk(child);
      }
    }
  }

  const CorpusSource& source_;
  std::set<fs::path> folders_;
  std::vector<DataFile> files_;
};

}  // namespace

std::vector<DataFile> list_data_files(const CorpusSource& source) {
  std::vector<DataFile> files;
  std::map<fs::path, size_t> listed;
  for (const fs::path& path : source.paths) {
    const std::vector<DataFile> found = Lister(source).list(path);
    if (found.empty()) {
      throw InputError("--data {}: found no files in the folder; expected text or JSON Lines",
                       path.string());
    }
    for (const DataFile& file : found) {
      if (!file.fault.empty()) {
        files.push_back(file);
        continue;
      }
      // A pipe, as in --data <(zcat book.gz), has no real path.
      const auto [place, is_new] = listed.emplace(
          fs::is_fifo(file.path) ? file.path : fs::canonical(file.path), files.size());
      if (is_new) files.push_back(file);
      if (!file.in_folder) files[place->second].in_folder = false;
    }
  }
  return files;
}

}  // namespace ropesearch
