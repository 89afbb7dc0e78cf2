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
  // Opens workers for passes within `limits`, or within `fallback` if those do not fit. Throws
  // InputError if the folder is tied to other `settings`, which must hold the model_fingerprint.
  // Creates nothing.
  Job(const Model& model, const RunRequest& request, RunFolder& folder, const Json& settings,
      const PassLimits& limits, const Observer& observer,
      const std::optional<PassLimits>& fallback = {});
  ~Job();

  const Cluster& cluster() const { return *cluster_; }
  std::string dtype() const;
  // For one worker while all are busy, extrapolated from a short pass.
  double pass_seconds() const { return pass_seconds_; }
  // How many of this rank's workers take turns on the same threads.
  int64_t workers_sharing() const;
  // What streaming the weights adds to a pass of any length. Zero if they are not streamed.
  double streaming_seconds() const { return streaming_seconds_; }
  double recorded_passes() const;
  double recorded_seconds() const { return journal_ ? journal_->seconds() : 0; }
  const PassLimits& limits() const { return cluster_->local().front().plan().limits; }

  // A new run's settings get this too and, after `begin`, those of any run.
  void record(const std::string& key, const Json& value);
  // Creates the folder, unless it resumes.
  Scheduler& begin(double total_passes, std::function<double(const PassInput&)> cost);
  // The same, with passes counted by their tokens.
  Scheduler& begin(int64_t total_tokens);
  Journal& journal() { return *journal_; }
  // Calls `work`, after `begin`. If that throws, the progress file says why.
  void watch(const std::function<void()>& work);
  void end(bool finished);

 private:
  void write_progress(const Progress& progress, const char* state, const char* error = nullptr);
  void write_failure(const std::string& error) noexcept;

  const RunRequest& request_;
  RunFolder& folder_;
  const Observer& observer_;
  std::unique_ptr<Json> settings_;
  std::unique_ptr<Cluster> cluster_;
  double pass_seconds_ = 0;
  double streaming_seconds_ = 0;
  std::unique_ptr<Journal> journal_;
  std::unique_ptr<Scheduler> scheduler_;
  double next_progress_ = 0;
};

// Tells a run that resumes where its model is now. One inside the run folder moves with it.
void follow_model(const RunRequest& request);

// Throws InputError for a token that the model does not have.
void check_vocabulary(const std::vector<Document>& documents, const Model& model);

}  // namespace ropesearch
