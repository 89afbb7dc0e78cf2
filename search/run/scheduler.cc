#include "search/run/scheduler.h"

#include <fmt/format.h>
#include <tbb/parallel_for_each.h>

#include <algorithm>

#include "eval/io/serialise.h"
#include "search/run/cost.h"

namespace ropesearch {
namespace {

// The other kind of device lacks a pass.
struct Incomplete : std::exception {};

}  // namespace

Scheduler::Scheduler(Journal& journal, Executor executor, Observer observer, const Pace& pace)
    : journal_(journal),
      own_kind_(executor.kind),
      kind_(executor.kind),
      observer_(std::move(observer)),
      pace_(pace),
      progress_{.total_passes = pace.total_passes},
      dispatcher_(std::move(executor.workers), observer_, pace, [this] { report_progress(); }) {}

ResultTable Scheduler::run(std::string_view stage, std::span<const Scaling> scalings,
                           const InputList& inputs, Affinity affinity) {
  return run_table(stage, table_of(scalings, inputs, affinity));
}

std::vector<PassResult> Scheduler::run(std::string_view stage, std::span<const PassView> passes) {
  std::vector<PassResult> results;
  for (auto& row : run_table(stage, table_of(passes))) results.push_back(std::move(row.front()));
  return results;
}

void Scheduler::expect(std::span<const PassView> passes) {
  std::vector<KeyedPass> missing;
  std::set<PassKey> queued;
  for (const auto& row : table_of(passes)) {
    std::ranges::copy_if(row, std::back_inserter(missing), [&](const KeyedPass& pass) {
      return journal_.find(kind_, pass.key) == nullptr && queued.insert(pass.key).second;
    });
  }
  dispatcher_.expect(missing);
}

void Scheduler::on_one_kind(const std::function<void()>& work) {
  std::vector<std::string> others(journal_.devices().rbegin(), journal_.devices().rend());
  std::erase(others, own_kind_);
  for (const std::string& other : others) {
    kind_ = other;
    try {
      return work();
    } catch (const Incomplete&) {
      progress_ = {.total_passes = pace_.total_passes};
      counted_.clear();
      dispatcher_.expect({});
    }
  }
  if (!others.empty()) {
    observer_.notify(fmt::format("Passes that ran on {} are run again, to compare with those on {}",
                                 others.front(), own_kind_));
  }
  kind_ = own_kind_;
  work();
}

bool Scheduler::holds(const Scaling& scaling, const InputList& inputs) const {
  return !recorded(table_of({&scaling, 1}, inputs)).empty();
}

void Scheduler::note_generation(int64_t evaluations, double best_loss) {
  progress_.evaluations = evaluations;
  progress_.best_loss = best_loss;
}

Scheduler::PassTable Scheduler::table_of(std::span<const Scaling> scalings, const InputList& inputs,
                                         Affinity affinity) {
  std::vector<KeyedPass> row;
  for (const PassInput* input : inputs)
    row.push_back({{nullptr, input, affinity}, {0, hash_value(*input)}});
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

Scheduler::PassTable Scheduler::table_of(std::span<const PassView> passes) {
  std::map<const PassInput*, uint64_t> inputs;
  std::map<const Scaling*, uint64_t> scalings;
  for (const PassView& pass : passes) {
    inputs[pass.input];
    if (!scalings.contains(pass.scaling)) scalings[pass.scaling] = hash_value(*pass.scaling);
  }
  // A wide step has a long context for each worker, and they all wait for this.
  tbb::parallel_for_each(inputs, [](auto& entry) { entry.second = hash_value(*entry.first); });
  PassTable rows;
  for (const PassView& pass : passes)
    rows.push_back({{pass, {scalings[pass.scaling], inputs[pass.input]}}});
  return rows;
}

ResultTable Scheduler::run_table(std::string_view stage, const PassTable& passes) {
  progress_.stage = stage;
  std::vector<KeyedPass> missing;
  std::set<PassKey> queued;
  for (const auto& row : passes) {
    for (const KeyedPass& pass : row) {
      const bool first_time = counted_.insert(pass.key).second;
      if (journal_.find(kind_, pass.key) == nullptr) {
        if (queued.insert(pass.key).second) missing.push_back(pass);
      } else if (first_time) {
        progress_.tokens += tokens_run(*pass.input);
        progress_.reused_tokens += tokens_run(*pass.input);
        progress_.passes += pace_.cost(*pass.input);
        progress_.reused_passes += pace_.cost(*pass.input);
      }
    }
  }
  if (!missing.empty()) execute(missing);
  ResultTable table = recorded(passes);
  if (table.size() < passes.size()) throw Stopped(std::move(table));
  return table;
}

ResultTable Scheduler::recorded(const PassTable& passes) const {
  ResultTable table;
  for (const auto& row : passes) {
    std::vector<PassResult> results;
    for (const KeyedPass& pass : row) {
      const PassResult* found = journal_.find(kind_, pass.key);
      if (found == nullptr) return table;
      results.push_back(*found);
    }
    table.push_back(std::move(results));
  }
  return table;
}

void Scheduler::execute(const std::vector<KeyedPass>& passes) {
  if (kind_ != own_kind_) {
    // A job that may run no pass keeps to what the other kind has found.
    if (observer_.should_stop(pace_.pass_seconds)) return;
    report_progress();
    throw Incomplete();
  }
  dispatcher_.run(passes, [&](const KeyedPass& pass, const PassResult& found) {
    const int64_t tokens = tokens_run(*pass.input);
    const double cost = pace_.cost(*pass.input);
    journal_.add(progress_.stage, kind_, pass.key, found, tokens, cost);
    progress_.tokens += tokens;
    progress_.passes += cost;
  });
}

void Scheduler::report_progress() {
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - began_;
  progress_.seconds = elapsed.count();
  observer_.progress(progress_);
}

}  // namespace ropesearch
