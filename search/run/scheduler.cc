#include "search/run/scheduler.h"

#include <fmt/core.h>

#include <mutex>

namespace ropesearch {
namespace {

std::vector<std::vector<JobKey>> keys_of(std::span<const Scaling> scalings,
                                         const SampleList& samples) {
  std::vector<JobKey> row;
  for (const Sample* sample : samples) row.push_back({0, sample->hash()});
  std::vector<std::vector<JobKey>> keys;
  for (const Scaling& scaling : scalings) {
    for (JobKey& key : row) key.scaling = hash_scaling(scaling);
    keys.push_back(row);
  }
  return keys;
}

}  // namespace

PartLosses mean_of(const std::vector<PartLosses>& row) {
  PartLosses mean{};
  for (const PartLosses& losses : row) {
    for (int part = 0; part < kParts; ++part) {
      mean[part] += losses[part] / static_cast<double>(row.size());
    }
  }
  return mean;
}

Executor make_executor(const Workers& workers) {
  const Backend& backend = workers.front().backend();
  const auto run = [&workers](int64_t count, const auto& work) {
    workers.run(count, [&](Evaluator& evaluator, int64_t index) {
      const auto score = [&](const Job& job) {
        const int64_t first = job.sample->first_scored();
        return job.sample->losses(evaluator.losses(job.sample->tokens, *job.scaling, first), first);
      };
      return work(score, index);
    });
  };
  return {
      fmt::format("{}, {}, {}", backend.name(), name_of(backend.dtype()), backend.attention_path()),
      run};
}

Scheduler::Scheduler(Journal& journal, Executor executor, StopRule should_stop,
                     std::function<void(const Progress&)> progress)
    : journal_(journal),
      executor_(std::move(executor)),
      should_stop_(std::move(should_stop)),
      report_(std::move(progress)) {}

LossTable Scheduler::score(std::string_view stage, std::span<const Scaling> scalings,
                           const SampleList& samples) {
  const KeyTable keys = keys_of(scalings, samples);
  const bool recorded = longest_table(keys).size() == keys.size();
  progress_.stage = stage;
  std::vector<std::pair<JobKey, Job>> jobs;
  std::set<JobKey> queued;
  for (size_t row = 0; row < keys.size(); ++row) {
    for (size_t column = 0; column < samples.size(); ++column) {
      const JobKey key = keys[row][column];
      const bool first_time = counted_.insert(key).second;
      if (!recorded && journal_.find(executor_.kind, key) == nullptr) {
        if (queued.insert(key).second) jobs.push_back({key, {&scalings[row], samples[column]}});
      } else if (first_time) {
        progress_.tokens += std::ssize(samples[column]->tokens);
        progress_.reused_tokens += std::ssize(samples[column]->tokens);
      }
    }
  }
  run(jobs);
  LossTable table = longest_table(keys);
  if (table.size() < keys.size()) throw Stopped(std::move(table));
  return table;
}

bool Scheduler::holds(const Scaling& scaling, const SampleList& samples) const {
  return !longest_table(keys_of({&scaling, 1}, samples)).empty();
}

LossTable Scheduler::leading_rows(const std::string& device, const KeyTable& keys) const {
  LossTable table;
  for (const auto& row : keys) {
    std::vector<PartLosses> losses;
    for (const JobKey key : row) {
      const PartLosses* found = journal_.find(device, key);
      if (found == nullptr) return table;
      losses.push_back(*found);
    }
    table.push_back(std::move(losses));
  }
  return table;
}

LossTable Scheduler::longest_table(const KeyTable& keys) const {
  LossTable longest;
  for (const std::string& device : journal_.devices()) {
    LossTable table = leading_rows(device, keys);
    if (table.size() > longest.size()) longest = std::move(table);
  }
  return longest;
}

void Scheduler::run(const std::vector<std::pair<JobKey, Job>>& jobs) {
  using Clock = std::chrono::steady_clock;
  std::mutex mutex;
  executor_.run(std::ssize(jobs), [&](const Scorer& score, int64_t index) {
    const auto& [key, job] = jobs[index];
    if (const std::lock_guard lock(mutex); should_stop_(longest_job_)) return false;
    const Clock::time_point began = Clock::now();
    const PartLosses losses = score(job);
    const std::chrono::duration<double> took = Clock::now() - began;

    const std::lock_guard lock(mutex);
    const int64_t tokens = std::ssize(job.sample->tokens);
    journal_.add(progress_.stage, executor_.kind, key, losses, tokens);
    longest_job_ = std::max(longest_job_, took.count());
    progress_.tokens += tokens;
    report_(progress_);
    return true;
  });
}

}  // namespace ropesearch
