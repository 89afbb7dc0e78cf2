#include "search/run/scheduler.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>

namespace ropesearch {
namespace {

std::vector<std::vector<PassKey>> keys_of(std::span<const Scaling> scalings,
                                          const SampleList& samples) {
  std::vector<PassKey> row;
  for (const Sample* sample : samples) row.push_back({0, sample->hash()});
  std::vector<std::vector<PassKey>> keys;
  for (const Scaling& scaling : scalings) {
    for (PassKey& key : row) key.scaling = hash_scaling(scaling);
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

Scheduler::Scheduler(Journal& journal, Executor executor, Observer observer, const Pace& pace)
    : journal_(journal),
      executor_(std::move(executor)),
      observer_(std::move(observer)),
      pace_(pace),
      progress_{.total_tokens = pace.total_tokens},
      watchdog_([this](const std::string& worker, double seconds) {
        const std::lock_guard lock(mutex_);
        journal_.sync();
        observer_.abort(fmt::format(
            "{} has not finished a pass in {:.0f} s. Finished work is kept, and the same command "
            "resumes; if passes do take so long, raise --pass-timeout",
            worker, seconds));
      }) {}

LossTable Scheduler::score(std::string_view stage, std::span<const Scaling> scalings,
                           const SampleList& samples) {
  const KeyTable keys = keys_of(scalings, samples);
  const bool recorded = longest_table(keys).size() == keys.size();
  progress_.stage = stage;
  std::vector<std::pair<PassKey, Pass>> passes;
  std::set<PassKey> queued;
  for (size_t row = 0; row < keys.size(); ++row) {
    for (size_t column = 0; column < samples.size(); ++column) {
      const PassKey key = keys[row][column];
      const bool first_time = counted_.insert(key).second;
      if (!recorded && journal_.find(executor_.kind, key) == nullptr) {
        if (queued.insert(key).second) passes.push_back({key, {&scalings[row], samples[column]}});
      } else if (first_time) {
        progress_.tokens += std::ssize(samples[column]->tokens);
        progress_.reused_tokens += std::ssize(samples[column]->tokens);
      }
    }
  }
  run(passes);
  LossTable table = longest_table(keys);
  if (table.size() < keys.size()) throw Stopped(std::move(table));
  return table;
}

bool Scheduler::holds(const Scaling& scaling, const SampleList& samples) const {
  return !longest_table(keys_of({&scaling, 1}, samples)).empty();
}

const Outcome& Scheduler::outcome(const Scaling& scaling, const Sample& sample) const {
  const PassKey key{hash_scaling(scaling), sample.hash()};
  if (const Outcome* found = journal_.find(executor_.kind, key)) return *found;
  for (const std::string& device : journal_.devices()) {
    if (const Outcome* found = journal_.find(device, key)) return *found;
  }
  throw std::logic_error("a pass that was never scored");
}

void Scheduler::note_generation(int64_t evaluations, double best_loss) {
  progress_.evaluations = evaluations;
  progress_.best_loss = best_loss;
}

LossTable Scheduler::leading_rows(const std::string& device, const KeyTable& keys) const {
  LossTable table;
  for (const auto& row : keys) {
    std::vector<PartLosses> losses;
    for (const PassKey key : row) {
      const Outcome* found = journal_.find(device, key);
      if (found == nullptr) return table;
      losses.push_back(found->losses);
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

void Scheduler::run(const std::vector<std::pair<PassKey, Pass>>& passes) {
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  executor_.run(std::ssize(passes), [&](const Scorer& scorer, int64_t index) {
    const auto& [key, pass] = passes[index];
    std::unique_lock lock(mutex_);
    const double expected = std::max(longest_pass_, pace_.pass_seconds);
    if (observer_.should_stop(expected)) return false;
    lock.unlock();
    const Watchdog::Watch watch(watchdog_, scorer.name,
                                pace_.pass_timeout.value_or(std::max(10 * expected, 120.0)));
    const Outcome found = scorer.score(pass);

    lock.lock();
    const int64_t tokens = std::ssize(pass.sample->tokens);
    journal_.add(progress_.stage, executor_.kind, key, found, tokens);
    longest_pass_ = std::max(longest_pass_, found.seconds);
    progress_.tokens += tokens;
    progress_.seconds = Seconds(Clock::now() - began_).count();
    observer_.progress(progress_);
    return true;
  });
}

std::vector<double> mean_profile(const Scheduler& scheduler, const Scaling& scaling,
                                 const SampleList& samples) {
  std::vector<double> means(kProfileBins);
  std::vector<double> counts(kProfileBins);
  for (const Sample* sample : samples) {
    const std::vector<float>& profile = scheduler.outcome(scaling, *sample).details;
    for (size_t bin = 0; bin < profile.size(); ++bin) {
      if (std::isnan(profile[bin])) continue;
      means[bin] += profile[bin];
      ++counts[bin];
    }
  }
  std::ranges::transform(means, counts, means.begin(), std::divides());
  return means;
}

}  // namespace ropesearch
