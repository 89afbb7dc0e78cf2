// Requests in, results out: runs the passes that the journal does not hold.
#pragma once

#include <set>

#include "search/run/dispatcher.h"

namespace ropesearch {

using InputList = std::vector<const PassInput*>;
// For each scaling, its result on each input.
using ResultTable = std::vector<std::vector<PassResult>>;

// The job was asked to stop. `done` holds the leading rows that were finished; in a list of passes,
// each is a row.
struct Stopped : std::exception {
  explicit Stopped(ResultTable finished) : done(std::move(finished)) {}
  ResultTable done;
};

class Scheduler {
 public:
  Scheduler(Journal& journal, Executor executor, Observer observer, const Pace& pace = {});

  // Equal passes run once. Both throw Stopped.
  ResultTable run(std::string_view stage, std::span<const Scaling> scalings,
                  const InputList& inputs, Affinity affinity = {});
  std::vector<PassResult> run(std::string_view stage, std::span<const PassView> passes);

  // Passes that will probably be asked for, as in Dispatcher::expect. One is recorded, and counts,
  // only once it is.
  void expect(std::span<const PassView> passes);

  // Results come from the present kind of device. Within `work`, they may instead all come from
  // another that the journal has: if that one lacks a pass, `work` is called anew.
  void on_one_kind(const std::function<void()>& work);
  // The kind that results now come from.
  const std::string& kind() const { return kind_; }

  // Whether `run` would have nothing to do.
  bool holds(const Scaling& scaling, const InputList& inputs) const;

  const Progress& progress() const { return progress_; }
  void note_generation(int64_t evaluations, double best_loss);

  // As Dispatcher::finish.
  bool finish() { return dispatcher_.finish(); }

 private:
  using PassTable = std::vector<std::vector<KeyedPass>>;

  static PassTable table_of(std::span<const Scaling> scalings, const InputList& inputs,
                            Affinity affinity = {});
  // With a row for each pass.
  static PassTable table_of(std::span<const PassView> passes);
  ResultTable run_table(std::string_view stage, const PassTable& passes);
  // The leading rows that are finished.
  ResultTable recorded(const PassTable& passes) const;
  void execute(const std::vector<KeyedPass>& passes);
  void report_progress();

  Journal& journal_;
  std::string own_kind_;
  std::string kind_;
  Observer observer_;
  Pace pace_;
  Progress progress_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  std::set<PassKey> counted_;
  Dispatcher dispatcher_;
};

}  // namespace ropesearch
