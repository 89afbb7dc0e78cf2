// Ends a job on a signal or at its time limit.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

namespace ropesearch::cli {

// From now on SIGINT, SIGTERM and SIGUSR1 only ask for a stop.
void catch_signals();

// A job asks it before each pass, and then stops in good order. Where a job is too busy with other
// work to ask, such as reading data or making items, a thread of its own calls `end_now`.
class Stopper {
 public:
  // `limit` is in seconds since the program began; with 0, no pass runs. `end_now` gets the reason,
  // and must end the process.
  Stopper(double limit, std::function<void(const std::string&)> end_now);

  // Throws InputError if the limit leaves no room for the first pass, as no rerun would get
  // further.
  void require_room(double pass_seconds) const;
  // Unless it returns true, a pass begins. Before the first, it throws as require_room does.
  bool should_stop(double pass_seconds);
  void end_pass();

 private:
  void watch(const std::stop_token& stop);
  std::optional<std::string> reason_to_end_now() const;

  double limit_;
  std::function<void(const std::string&)> end_now_;
  std::mutex mutex_;
  int passes_in_flight_ = 0;
  std::optional<double> last_pass_;  // When it began or ended.
  bool stopping_ = false;
  std::jthread thread_;
};

}  // namespace ropesearch::cli
