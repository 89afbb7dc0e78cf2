// Requests in, results out: runs the passes that the journal does not hold.
#pragma once

#include <set>

#include "search/run/executor.h"
#include "search/run/journal.h"
#include "search/run/observer.h"
#include "search/run/watchdog.h"

namespace ropesearch {

// A request whose halves are shared with others. It is put together only while a worker runs it.
struct PassView {
  const Scaling* scaling = nullptr;
  const PassInput* input = nullptr;
};

using InputList = std::vector<const PassInput*>;
// For each scaling, its result on each input.
using ResultTable = std::vector<std::vector<PassResult>>;

// The job was asked to stop. `done` holds the leading rows that were finished; in a list of passes,
// each is a row.
struct Stopped : std::exception {
  explicit Stopped(ResultTable finished) : done(std::move(finished)) {}
  ResultTable done;
};

struct Pace {
  double total_passes = 0;
  double pass_seconds = 0;  // An estimate for one worker.
  // By default ten times the longest pass, and at least two minutes.
  std::optional<double> pass_timeout;
  // In pass equivalents.
  std::function<double(const PassInput&)> cost = [](const PassInput&) { return 1; };
};

class Scheduler {
 public:
  Scheduler(Journal& journal, Executor executor, Observer observer, const Pace& pace = {});

  // All results of one call come from one kind of device: the first that has them all in the
  // journal, or else the present one. Equal passes run once. Both throw Stopped.
  ResultTable run(std::string_view stage, std::span<const Scaling> scalings,
                  const InputList& inputs);
  std::vector<PassResult> run(std::string_view stage, std::span<const PassView> passes);

  // Whether `run` would have nothing to do.
  bool holds(const Scaling& scaling, const InputList& inputs) const;

  const Progress& progress() const { return progress_; }
  void note_generation(int64_t evaluations, double best_loss);

 private:
  struct KeyedPass : PassView {
    PassKey key;
  };
  using PassTable = std::vector<std::vector<KeyedPass>>;

  static PassTable table_of(std::span<const Scaling> scalings, const InputList& inputs);
  ResultTable run_table(std::string_view stage, const PassTable& passes);
  // The most leading rows that any one kind of device has finished.
  ResultTable recorded(const PassTable& passes) const;
  bool suits_one_worker(const std::vector<KeyedPass>& passes) const;
  void execute(const std::vector<KeyedPass>& passes);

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

}  // namespace ropesearch
