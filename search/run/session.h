// One invocation's hold on a run folder: its workers, its journal and its progress file.
#pragma once

#include "search/run/folder.h"
#include "search/run/request.h"
#include "search/run/scheduler.h"
#include "search/run/team.h"

namespace ropesearch {

// The arguments must outlive it.
class Session {
 public:
  // Opens at most `most_workers` workers for `length` tokens. Throws InputError if the folder is
  // tied to other `settings`, which must hold the model_fingerprint. Creates nothing.
  Session(const Model& model, const RunRequest& request, RunFolder& folder, const Json& settings,
          int64_t length, int64_t most_workers, const Observer& observer);
  ~Session();

  const Team& team() const { return *team_; }
  // For one worker, extrapolated from a short pass.
  double pass_seconds() const { return pass_seconds_; }
  int64_t recorded_tokens() const;

  // Creates the folder, unless it resumes.
  Scheduler& begin(int64_t total_tokens);
  Journal& journal() { return *journal_; }
  void end(bool finished);

 private:
  void write_progress(const Progress& progress, const char* state);

  const RunRequest& request_;
  RunFolder& folder_;
  const Observer& observer_;
  std::unique_ptr<Json> settings_;
  std::unique_ptr<Team> team_;
  double pass_seconds_ = 0;
  std::unique_ptr<Journal> journal_;
  std::unique_ptr<Scheduler> scheduler_;
  double next_progress_ = 0;
};

// Throws InputError for a token that the model does not have.
void check_vocabulary(const std::vector<Document>& documents, const Model& model);

}  // namespace ropesearch
