// Turns scalings and samples into jobs, and runs those that the journal does not hold.
#pragma once

#include <set>

#include "search/run/journal.h"
#include "search/run/request.h"

namespace ropesearch {

struct Job {
  const Scaling* scaling = nullptr;
  const Sample* sample = nullptr;
};

using Scorer = std::function<PartLosses(const Job&)>;

struct Executor {
  // The device's name, precision and attention path. Scores of two kinds are never ranked together.
  std::string kind;
  // Calls `work` for 0..count-1, in parallel and starting in order, until a call returns false.
  std::function<void(int64_t count, const std::function<bool(const Scorer&, int64_t)>& work)> run;
};

// `workers` must outlive it.
Executor make_executor(const Workers& workers);

// For each scaling, its losses on each sample.
using LossTable = std::vector<std::vector<PartLosses>>;
using SampleList = std::vector<const Sample*>;

PartLosses mean_of(const std::vector<PartLosses>& row);

// The search was asked to stop. `done` holds the leading rows that were finished.
struct Stopped : std::exception {
  explicit Stopped(LossTable finished) : done(std::move(finished)) {}
  LossTable done;
};

class Scheduler {
 public:
  // Asked before each job, with the seconds that the longest one has taken.
  using StopRule = std::function<bool(double job_seconds)>;

  Scheduler(Journal& journal, Executor executor, StopRule should_stop,
            std::function<void(const Progress&)> progress);

  // The whole table comes from one kind of device: the first that has it all in the journal, or
  // else the present one. Throws Stopped.
  LossTable score(std::string_view stage, std::span<const Scaling> scalings,
                  const SampleList& samples);

  // Whether `score` would have nothing to run.
  bool holds(const Scaling& scaling, const SampleList& samples) const;

 private:
  using KeyTable = std::vector<std::vector<JobKey>>;

  LossTable leading_rows(const std::string& device, const KeyTable& keys) const;
  LossTable longest_table(const KeyTable& keys) const;
  void run(const std::vector<std::pair<JobKey, Job>>& jobs);

  Journal& journal_;
  Executor executor_;
  StopRule should_stop_;
  std::function<void(const Progress&)> report_;
  Progress progress_;
  std::set<JobKey> counted_;
  double longest_job_ = 0;
};

}  // namespace ropesearch
