// Decides which worker runs which pass, and when. No result depends on that.
#pragma once

#include <list>

#include "search/run/journal.h"
#include "search/run/observer.h"
#include "search/run/worker_threads.h"

namespace ropesearch {

// The workers that may run a pass, so that it finds its kept context: `count` of them, from number
// `first` on and around. A pass that only reads a context goes to all of these that are idle.
struct Affinity {
  int64_t first = 0;
  int64_t count = 0;  // Zero means any worker.
};

// A request whose halves are shared with others. It is put together only when a worker takes it.
struct PassView {
  const Scaling* scaling = nullptr;
  const PassInput* input = nullptr;
  Affinity affinity;
};

struct KeyedPass : PassView {
  PassKey key;
};

struct Pace {
  double total_passes = 0;
  double pass_seconds = 0;  // An estimate for one worker.
  // By default ten times the longest pass, and at least two minutes.
  std::optional<double> pass_timeout;
  // In pass equivalents.
  std::function<double(const PassInput&)> cost = [](const PassInput&) { return 1; };
};

// For one thread, on which it also calls the observer.
class Dispatcher {
 public:
  using Finished = std::function<void(const KeyedPass&, const PassResult&)>;

  // `ended` is called once for each pass that `observer.should_stop` has let begin.
  Dispatcher(std::vector<Worker> workers, Observer observer, Pace pace,
             std::function<void()> ended);

  // Returns when all have finished, or when those in flight have and no more may begin. A worker
  // that fails or hangs is left out, for as long as the fault seems to be its own.
  void run(std::span<const KeyedPass> passes, const Finished& finished);

  // During `run`, workers that would be idle take these, in order. They replace earlier ones, and
  // their inputs must last until they are replaced.
  void expect(std::span<const KeyedPass> passes);

  // Waits for passes that nothing needs any more. False if a worker stays in one.
  bool finish();

 private:
  struct Running {
    PassKey key;
    double overdue_after = 0;
    double timeout = 0;
    bool expected = false;
    double seconds = 0;
  };
  struct Slot : Worker {
    std::optional<Running> running;
    int times_overtaken = 0;
    bool left_out = false;

    bool idle() const { return !left_out && !running; }
    bool overdue() const { return running && running->seconds > running->overdue_after; }
    bool runs(PassKey key) const { return !left_out && running && running->key == key; }
  };
  struct Wanted : KeyedPass {
    int workers_lost = 0;
  };

  void hand_out();
  std::vector<Slot*> takers_of(const KeyedPass& pass);
  bool start(Slot& slot, const KeyedPass& pass, bool expected);
  std::optional<WorkerThreads::Outcome> wait();
  void take(const WorkerThreads::Outcome& outcome, const Finished& finished);
  void check_timeouts();
  // False if the job cannot go on without it.
  bool leave_out(Slot& slot, PassKey key, const std::string& why);

  Observer observer_;
  Pace pace_;
  std::function<void()> ended_;
  std::vector<Slot> slots_;
  WorkerThreads threads_;
  std::list<Wanted> wanted_;
  std::list<std::pair<Scaling, KeyedPass>> expected_;
  std::map<PassKey, PassResult> done_ahead_;
  double longest_pass_ = 0;
  bool stopping_ = false;
};

}  // namespace ropesearch
