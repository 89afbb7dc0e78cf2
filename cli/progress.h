// Messages and progress on standard error.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

namespace ropesearch::cli {

// With control characters but tabs and newlines as \xNN, since a terminal would obey those in a
// file's name.
std::string printable(const std::string& text);

// One line, made printable. It replaces a bar that is showing. In a log, it starts with the time.
void say(const std::string& line);

// Such as "42 s", "3 min" or "1.5 h".
std::string format_duration(double seconds);

// A bar with an ETA on a terminal, and a line now and then in a log. Threads may share it.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // `reused` is the part of `done` that took no time, and so says nothing about the speed.
  void update(const std::string& label, int64_t done, int64_t total, int64_t reused = 0,
              const std::string& detail = "");

 private:
  using Clock = std::chrono::steady_clock;

  std::mutex mutex_;
  Clock::time_point began_ = Clock::now();
  Clock::time_point shown_ = began_;
};

}  // namespace ropesearch::cli
