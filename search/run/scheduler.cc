#include "search/run/scheduler.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>

#include "eval/io/serialise.h"
#include "search/run/cost.h"

namespace ropesearch {

Scheduler::Scheduler(Journal& journal, Executor executor, Observer observer, const Pace& pace)
    : journal_(journal),
      executor_(std::move(executor)),
      observer_(std::move(observer)),
      pace_(pace),
      progress_{.total_passes = pace.total_passes},
      watchdog_([this](const std::string& worker, double seconds) {
        const std::lock_guard lock(mutex_);
        journal_.sync();
        observer_.abort(fmt::format(
            "{} has not finished a pass in {:.0f} s. Finished work is kept, and the same command "
            "resumes; if passes do take so long, raise --pass-timeout",
            worker, seconds));
      }) {}

ResultTable Scheduler::run(std::string_view stage, std::span<const Scaling> scalings,
                           const InputList& inputs) {
  return run_table(stage, table_of(scalings, inputs));
}

std::vector<PassResult> Scheduler::run(std::string_view stage, std::span<const PassView> passes) {
  std::map<const PassInput*, uint64_t> hashes;
  PassTable rows;
  for (const PassView& pass : passes) {
    if (!hashes.contains(pass.input)) hashes[pass.input] = hash_value(*pass.input);
    rows.push_back({{pass, {hash_value(*pass.scaling), hashes[pass.input]}}});
  }
  std::vector<PassResult> results;
  for (auto& row : run_table(stage, rows)) results.push_back(std::move(row.front()));
  return results;
}

bool Scheduler::holds(const Scaling& scaling, const InputList& inputs) const {
  return !recorded(table_of({&scaling, 1}, inputs)).empty();
}

void Scheduler::note_generation(int64_t evaluations, double best_loss) {
  progress_.evaluations = evaluations;
  progress_.best_loss = best_loss;
}

Scheduler::PassTable Scheduler::table_of(std::span<const Scaling> scalings,
                                         const InputList& inputs) {
  std::vector<KeyedPass> row;
  for (const PassInput* input : inputs) row.push_back({{nullptr, input}, {0, hash_value(*input)}});
  PassTable table;
  for (const Scaling& scaling : scalings) {
    const uint64_t hash = hash_value(scaling);
    for (KeyedPass& pass : row) {
      pass.scaling = &scaling;
      pass.key.scaling = hash;
    }
    table.push_back(row);
  }
  return table;
}

ResultTable Scheduler::run_table(std::string_view stage, const PassTable& passes) {
  ResultTable table = recorded(passes);
  const bool whole = table.size() == passes.size();
  progress_.stage = stage;
  std::vector<KeyedPass> missing;
  std::set<PassKey> queued;
  for (const auto& row : passes) {
    for (const KeyedPass& pass : row) {
      const bool first_time = counted_.insert(pass.key).second;
      if (!whole && journal_.find(executor_.kind, pass.key) == nullptr) {
        if (queued.insert(pass.key).second) missing.push_back(pass);
      } else if (first_time) {
        progress_.tokens += tokens_run(*pass.input);
        progress_.reused_tokens += tokens_run(*pass.input);
        progress_.passes += pace_.cost(*pass.input);
        progress_.reused_passes += pace_.cost(*pass.input);
      }
    }
  }
  if (whole) return table;
  execute(missing);
  table = recorded(passes);
  if (table.size() < passes.size()) throw Stopped(std::move(table));
  return table;
}

ResultTable Scheduler::recorded(const PassTable& passes) const {
  const auto leading_rows = [&](const std::string& device) {
    ResultTable table;
    for (const auto& row : passes) {
      std::vector<PassResult> results;
      for (const KeyedPass& pass : row) {
        const PassResult* found = journal_.find(device, pass.key);
        if (found == nullptr) return table;
        results.push_back(*found);
      }
      table.push_back(std::move(results));
    }
    return table;
  };
  // Rows of no passes need no device.
  ResultTable longest = leading_rows("");
  for (const std::string& device : journal_.devices()) {
    ResultTable table = leading_rows(device);
    if (table.size() > longest.size()) longest = std::move(table);
  }
  return longest;
}

// The first worker holds the kept context, and any other would have to read it before it could
// help.
bool Scheduler::suits_one_worker(const std::vector<KeyedPass>& passes) const {
  constexpr double kWorthReading = 4;
  double cost = 0;
  bool kept = false;
  for (const KeyedPass& pass : passes) {
    cost += pace_.cost(*pass.input);
    kept = kept || pass.input->context.kept_under;
  }
  return kept && cost < kWorthReading;
}

void Scheduler::execute(const std::vector<KeyedPass>& passes) {
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  const auto& run = suits_one_worker(passes) ? executor_.run_on_first : executor_.run;
  run(std::ssize(passes), [&](const Worker& worker, int64_t index) {
    const KeyedPass& pass = passes[index];
    std::unique_lock lock(mutex_);
    const double expected = std::max(longest_pass_, pace_.pass_seconds);
    if (observer_.should_stop(expected)) return false;
    lock.unlock();
    const Watchdog::Watch watch(watchdog_, worker.name,
                                pace_.pass_timeout.value_or(std::max(10 * expected, 120.0)));
    const PassResult found = worker.run({*pass.scaling, *pass.input});

    lock.lock();
    const int64_t tokens = tokens_run(*pass.input);
    const double cost = pace_.cost(*pass.input);
    journal_.add(progress_.stage, executor_.kind, pass.key, found, tokens, cost);
    longest_pass_ = std::max(longest_pass_, found.seconds);
    progress_.tokens += tokens;
    progress_.passes += cost;
    progress_.seconds = Seconds(Clock::now() - began_).count();
    observer_.progress(progress_);
    return true;
  });
}

}  // namespace ropesearch
