// Turns scalings and samples into passes, and runs those that the journal does not hold.
#pragma once

#include <set>

#include "search/run/journal.h"
#include "search/run/observer.h"
#include "search/run/watchdog.h"

namespace ropesearch {

// For each scaling, its losses on each sample.
using LossTable = std::vector<std::vector<PartLosses>>;
using SampleList = std::vector<const Sample*>;

PartLosses mean_of(const std::vector<PartLosses>& row);

// The search was asked to stop. `done` holds the leading rows that were finished.
struct Stopped : std::exception {
  explicit Stopped(LossTable finished) : done(std::move(finished)) {}
  LossTable done;
};

struct Pace {
  int64_t total_tokens = 0;
  double pass_seconds = 0;  // An estimate for one worker.
  // By default ten times the longest pass, and at least two minutes.
  std::optional<double> pass_timeout;
};

class Scheduler {
 public:
  Scheduler(Journal& journal, Executor executor, Observer observer, const Pace& pace = {});

  // The whole table comes from one kind of device: the first that has it all in the journal, or
  // else the present one. Throws Stopped.
  LossTable score(std::string_view stage, std::span<const Scaling> scalings,
                  const SampleList& samples);

  // Whether `score` would have nothing to run.
  bool holds(const Scaling& scaling, const SampleList& samples) const;

  // Of a pass that has been scored.
  const Outcome& outcome(const Scaling& scaling, const Sample& sample) const;

  const Progress& progress() const { return progress_; }
  void note_generation(int64_t evaluations, double best_loss);

 private:
  using KeyTable = std::vector<std::vector<PassKey>>;

  LossTable leading_rows(const std::string& device, const KeyTable& keys) const;
  LossTable longest_table(const KeyTable& keys) const;
  void run(const std::vector<std::pair<PassKey, Pass>>& passes);

  Journal& journal_;
  Executor executor_;
  Observer observer_;
  Pace pace_;
  Progress progress_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  std::set<PassKey> counted_;
  double longest_pass_ = 0;
  std::mutex mutex_;
  Watchdog watchdog_;
};

// The mean over samples that were scored with Detail::profile.
std::vector<double> mean_profile(const Scheduler& scheduler, const Scaling& scaling,
                                 const SampleList& samples);

}  // namespace ropesearch
