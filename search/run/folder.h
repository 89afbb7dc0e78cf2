// A run folder: its file names, its lock, and the settings that it is tied to.
#pragma once

#include <memory>
#include <optional>

#include "eval/io/files.h"
#include "eval/rope/scaling.h"
#include "kernels/notify.h"

namespace ropesearch {

class FolderLock;

// Of the run folder, its journal and search.h5 together.
inline constexpr int64_t kFormatVersion = 2;

inline constexpr const char* kSettingsFile = "settings.json";
inline constexpr const char* kJournalFile = "journal.log";
inline constexpr const char* kSamplesFolder = "samples";
inline constexpr const char* kResultsFolder = "results";
inline constexpr const char* kFormat1Folder = "format-1";
inline constexpr const char* kScalingFile = "rope_scaling.json";
inline constexpr const char* kGainsFile = "gains.safetensors";
inline constexpr const char* kStartFile = "start.json";
inline constexpr const char* kValidationFolder = "validation";
inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kHdf5File = "search.h5";
inline constexpr const char* kSummaryFile = "summary.json";
inline constexpr const char* kProgressFile = "progress.json";
inline constexpr const char* kReportFile = "report.html";
inline constexpr const char* kHoldoutTable = "holdout.csv";
inline constexpr const char* kMatrixTable = "matrix.csv";
inline constexpr const char* kCostTable = "costs.csv";
inline constexpr const char* kItemsFile = "items.jsonl";
inline constexpr const char* kOutputsFile = "outputs.jsonl";
inline constexpr const char* kServedFile = "served.jsonl";
inline constexpr const char* kRepliesFile = "replies.log";

// Throws InputError unless `folder` holds the settings of a format that this release reads.
Json read_settings(const fs::path& folder);

// Throws InputError unless the run in `folder` was made for this base and number of pairs.
void check_same_rotary(const fs::path& folder, const Rotary& rotary);

// Whether it is a run folder, or one of the files that a job writes in one.
bool belongs_to_a_run(const fs::path& path);

// Leaves the files that hold the user's tokens to their owner alone.
void make_text_private(const fs::path& folder);

// Every member throws InputError for a folder that it must not write to.
class RunFolder {
 public:
  // Locks a run that is there. Creates and changes nothing.
  explicit RunFolder(fs::path path);
  ~RunFolder();

  const fs::path& path() const { return path_; }
  bool resumes() const { return resumes_; }
  // Whether it resumes, and has run a model of its own: a validation may only have asked a server.
  bool is_tied() const;
  // Whether it is tied, and its journal is of this format.
  bool is_current() const;

  // Names the first of these settings that the run was started with another value of.
  void check(const Json& settings) const;
  // Starts the run, unless it resumes. One of an older format is migrated.
  void create(const Json& settings, const Notify& notify);

 private:
  void refuse_unwritable() const;
  void refuse_foreign_files() const;
  void lock();

  fs::path path_;
  bool resumes_;
  std::unique_ptr<FolderLock> lock_;
};

}  // namespace ropesearch
