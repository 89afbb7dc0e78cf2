#include "search/run/folder.h"

#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>

#include "eval/io/fields.h"
#include "eval/io/staged.h"
#include "kernels/error.h"
#include "search/run/format_1.h"
#include "search/run/lock.h"
#include "search/run/piped_data.h"
#include "search/run/result_folder.h"

namespace ropesearch {
namespace {

constexpr const char* kLockFile = ".lock";
constexpr std::array kOwnFiles{
    kSettingsFile, kJournalFile, kSamplesFolder, kScalingFile,   kGainsFile,     kStartFile,
    kConfigFile,   kHdf5File,    kSummaryFile,   kProgressFile,  kReportFile,    kHoldoutTable,
    kMatrixTable,  kCostTable,   kItemsFile,     kResultsFolder, kFormat1Folder, kOutputsFile,
    kServedFile,   kRepliesFile, kPipedFile};

bool is_run_folder(const fs::path& folder) {
  std::error_code unreachable;
  if (!fs::is_regular_file(folder / kSettingsFile, unreachable)) return false;
  try {
    return read_json(folder / kSettingsFile).contains("format_version");
  } catch (const InputError&) {
    return false;
  }
}

// A resumed job need not write again the file that the last one was killed at.
void clear_temporary_files(const fs::path& folder) {
  for (const char* name : kOwnFiles) clear_staged(folder / name);
  std::vector<fs::path> left;
  std::error_code ignored;
  for (const char* name : {kSamplesFolder, kResultsFolder}) {
    for (const fs::directory_entry& entry : fs::directory_iterator(folder / name, ignored)) {
      if (entry.path().extension() == ".tmp") left.push_back(entry.path());
    }
  }
  for (const fs::path& path : left) fs::remove_all(path, ignored);
}

std::string flag_for(std::string key) {
  if (key == "command") return key;
  if (key == "model_fingerprint") return "--model (its weights)";
  if (key == "model_scaling") return "--model (its rope_scaling)";
  if (key == "data_fingerprint") return "--data (its tokens)";
  std::ranges::replace(key, '_', '-');
  return "--" + key;
}

}  // namespace

Json read_settings(const fs::path& folder) {
  const fs::path path = folder / kSettingsFile;
  Json settings = fs::exists(path) ? read_json(path) : Json::object();
  if (!settings.contains("format_version")) {
    throw InputError("{} is not a run folder: it has no {} of ours", folder.string(),
                     kSettingsFile);
  }
  const int64_t version = Fields(settings, path.string()).count("format_version");
  if (version > kFormatVersion) {
    throw InputError("{} has format {}, and this ropesearch reads up to {}; upgrade it",
                     folder.string(), version, kFormatVersion);
  }
  return settings;
}

void check_same_rotary(const fs::path& folder, const Rotary& rotary) {
  const Json json = read_settings(folder);
  const Fields run(json, (folder / kSettingsFile).string());
  if (run.text("command") != "search")
    throw InputError("{} is not a search's folder", folder.string());
  if (run.count("rotary_pairs") == rotary.pairs && run.number("base") == rotary.base) return;
  throw InputError("the run {} has {} rotary pairs and base {}, but this model has {} and {}",
                   folder.string(), run.count("rotary_pairs"), run.number("base"), rotary.pairs,
                   rotary.base);
}

bool belongs_to_a_run(const fs::path& path) {
  const bool has_our_name = std::ranges::count(kOwnFiles, path.filename().native()) > 0;
  return (has_our_name && is_run_folder(path.parent_path())) || is_run_folder(path);
}

void make_text_private(const fs::path& folder) {
  for (const char* name : {kJournalFile, kSamplesFolder, kItemsFile}) make_private(folder / name);
}

RunFolder::RunFolder(fs::path path) : path_(std::move(path)) {
  std::error_code unreachable;
  resumes_ = fs::exists(path_ / kSettingsFile, unreachable);
  if (path_.empty() || unreachable || (fs::exists(path_) && !fs::is_directory(path_))) {
    throw InputError("--out {}: {}", path_.string(),
                     unreachable ? unreachable.message() : "expected a folder");
  }
  refuse_unwritable();
  if (!resumes_) {
    refuse_foreign_files();
    return;
  }
  if (run_of(path_) != path_) {
    throw InputError("--out {} is kept as it is; give the run that holds it, or a new folder",
                     path_.string());
  }
  // Whoever runs here has made the file.
  if (fs::exists(path_ / kLockFile)) lock();
}

RunFolder::~RunFolder() = default;

bool RunFolder::is_tied() const {
  return resumes_ && read_settings(path_).contains("model_fingerprint");
}

bool RunFolder::is_current() const { return is_tied() && !needs_migration(path_); }

void RunFolder::check(const Json& settings) const {
  if (!resumes_) return;
  Json recorded = read_settings(path_);
  const bool tied = is_tied();
  for (const auto& [key, value] : settings.items()) {
    if (key != "command" && !tied) continue;
    // A switch that a run does not record was off.
    if (recorded[key] == value || (recorded[key].is_null() && value == false)) continue;
    throw InputError(
        "{} was started with another {}: {} is {} there and {} here; give the same, or a new --out",
        path_.string(), flag_for(key), key, recorded[key].dump(), value.dump());
  }
}

void RunFolder::create(const Json& settings, const Notify& notify) {
  if (resumes_) {
    if (!lock_) lock();
    lock_->hold();
    if (needs_migration(path_)) migrate(path_, notify);
    clear_temporary_files(path_);
    make_text_private(path_);
  } else {
    std::error_code error;
    fs::create_directories(path_, error);
    if (error) throw InputError("--out {}: {}", path_.string(), error.message());
    lock();
    lock_->hold();
    refuse_foreign_files();
  }
  if (is_tied()) return;
  Json stamped = {{"format_version", kFormatVersion}};
  stamped.update(settings);
  write_json(path_ / kSettingsFile, stamped);
}

void RunFolder::refuse_unwritable() const {
  fs::path nearest = fs::absolute(path_);
  while (!fs::exists(nearest)) nearest = nearest.parent_path();
  if (!fs::is_directory(nearest))
    throw InputError("--out {}: {} is no folder", path_.string(), nearest.string());
  if (access(nearest.c_str(), W_OK | X_OK) == 0) return;
  const std::string cause = std::generic_category().message(errno);
  throw InputError("--out {}: cannot write in {}: {}", path_.string(), nearest.string(), cause);
}

void RunFolder::refuse_foreign_files() const {
  for (const char* name : kOwnFiles) {
    if (!fs::exists(path_ / name)) continue;
    throw InputError("--out {} already holds a {} that would be overwritten; give a new folder",
                     path_.string(), name);
  }
}

void RunFolder::lock() try {
  lock_ = std::make_unique<FolderLock>(path_ / kLockFile);
} catch (const std::system_error& error) {
  throw InputError("--out {}: {}", path_.string(), error.code().message());
}

}  // namespace ropesearch
