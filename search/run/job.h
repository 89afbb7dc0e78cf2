// One invocation's hold on a run folder: its workers, its journal and its progress file.
#pragma once

#include "search/run/cluster.h"
#include "search/run/folder.h"
#include "search/run/request.h"
#include "search/run/scheduler.h"

namespace ropesearch {

// The arguments must outlive it.
class Job {
 public:
  // Opens at most `most_workers` workers for passes within `limits`. Throws InputError if the
  // folder is tied to other `settings`, which must hold the model_fingerprint. Creates nothing.
  Job(const Model& model, const RunRequest& request, RunFolder& folder, const Json& settings,
      const PassLimits& limits, int64_t most_workers, const Observer& observer);
  ~Job();

  const Cluster& cluster() const { return *cluster_; }
  std::string dtype() const;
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
  std::unique_ptr<Cluster> cluster_;
  double pass_seconds_ = 0;
  std::unique_ptr<Journal> journal_;
  std::unique_ptr<Scheduler> scheduler_;
  double next_progress_ = 0;
};

// Throws InputError for a token that the model does not have.
void check_vocabulary(const std::vector<Document>& documents, const Model& model);

}  // namespace ropesearch
