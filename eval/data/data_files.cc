#include "eval/data/data_files.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "eval/hub/dataset.h"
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
  if (Words{".xls .xlsx .ods"}.has(extension))
    return fmt::format("found a spreadsheet ({}); save it as CSV in UTF-8", extension);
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

fs::file_status status_of(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) throw InputError("--data {}: {}", path.string(), error.message());
  return status;
}

// Beside its data, a data set has a card, and often scripts and pictures.
std::vector<DataFile> list_on_hub(const std::string& address, const Notify& notify) {
  const auto dataset = std::make_shared<hub::Dataset>(address, notify);
  const auto is_data = [](const std::string& name) {
    return Words{".parquet .jsonl .ndjson .json .csv .tsv .txt"}.has(format_extension(name));
  };
  const auto file = [&](const std::string& name, bool in_folder) {
    return DataFile{.path = dataset->address_of(name),
                    .in_folder = in_folder,
                    .open_on_hub = [dataset, name] { return dataset->open(name); }};
  };
  const std::string& path = dataset->path();
  const bool is_pattern = path.find_first_of("*?[") != std::string::npos;
  if (const std::string fault = fault_of_format(path); !fault.empty())
    throw InputError("{}: {}", address, fault);
  if (!is_pattern && is_data(path)) return {file(path, false)};
  std::vector<DataFile> files;
  for (const std::string& name : dataset->list()) {
    const bool is_hidden = ("/" + name).find("/.") != std::string::npos;
    if (name == path || (is_data(name) && !is_hidden))
      files.push_back(file(name, name != path && !is_pattern));
  }
  if (files.empty()) {
    throw InputError("--data {}: found no Parquet, JSON, CSV or .txt file there; check the path",
                     address);
  }
  return files;
}

class Lister {
 public:
  explicit Lister(const CorpusSource& source) : source_(source) {}

  std::vector<DataFile> list(const fs::path& path) {
    if (path == "-") {
      if (isatty(STDIN_FILENO) != 0)
        throw InputError("--data -: standard input is a terminal; pipe the data into it");
      files_.push_back({.path = path, .kind = DataFile::Kind::standard_input});
    } else if (fs::is_directory(status_of(path)) && source_.source_tree) {
      files_.push_back({.path = path, .kind = DataFile::Kind::source_tree});
    } else if (fs::is_directory(path)) {
      walk(path);
    } else if (const std::string fault = fault_of_format(path); !fault.empty()) {
      throw InputError("{}: {}", path.string(), fault);
    } else {
      files_.push_back({path});
    }
    return std::move(files_);
  }

 private:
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
      const std::string fault = fault_in_folder(child, source_);
      if (fault.empty() && fs::is_directory(child)) {
        walk(child);
      } else {
        files_.push_back({child, true, fault});
      }
    }
  }

  const CorpusSource& source_;
  std::set<fs::path> folders_;
  std::vector<DataFile> files_;
};

}  // namespace

std::string fault_in_folder(const fs::path& path, const CorpusSource& source) {
  // A running job's files come and go, so these are not even looked at.
  if (path.extension() == ".tmp" || (source.is_output && source.is_output(path)))
    return "found a command's output; expected documents";
  const fs::file_status status = status_of(path);
  if (fs::is_regular_file(status)) return fault_of_format(path);
  if (!fs::is_directory(status)) return "found a pipe or a device; name it itself to read it";
  return is_model(path) ? "found a model; expected documents" : "";
}

std::vector<DataFile> list_data_files(const CorpusSource& source, const Notify& notify) {
  std::vector<DataFile> files;
  std::map<fs::path, size_t> listed;
  for (const fs::path& path : source.paths) {
    const std::vector<DataFile> found = path.native().starts_with(hub::kAddressScheme)
                                            ? list_on_hub(path, notify)
                                            : Lister(source).list(path);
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
      const bool has_path = !file.open_on_hub && file.path != "-" && !fs::is_fifo(file.path);
      const auto [place, is_new] =
          listed.emplace(has_path ? fs::canonical(file.path) : file.path, files.size());
      if (is_new) files.push_back(file);
      if (!file.in_folder) files[place->second].in_folder = false;
    }
  }
  return files;
}

}  // namespace ropesearch
