// How a running job talks to its user.
#pragma once

#include <chrono>
#include <cmath>

#include "kernels/notify.h"

namespace ropesearch {

class Link;

struct Progress {
  std::string_view stage;
  int64_t tokens = 0;
  int64_t reused_tokens = 0;  // The part of `tokens` that came from the journal.
  // The same two in pass equivalents, and an upper bound.
  double passes = 0;
  double reused_passes = 0;
  double total_passes = 0;
  double seconds = 0;  // Of this invocation's scoring.
  int64_t evaluations = 0;
  double best_loss = NAN;  // The lowest in the latest generation.

  double tokens_per_second() const { return static_cast<double>(tokens - reused_tokens) / seconds; }
  double seconds_left() const {
    return std::max(total_passes - passes, 0.0) * seconds / (passes - reused_passes);
  }
};

struct Observer {
  Notify notify = [](const std::string&) {};
  // Told after each pass that `should_stop` has let begin.
  std::function<void(const Progress&)> progress = [](const Progress&) {};
  // Told before a new run is created, with the seconds that a pass may take. It may throw.
  std::function<void(double pass_seconds)> require_time = [](double) {};
  // Asked before each pass, with the seconds that one may take.
  std::function<bool(double pass_seconds)> should_stop = [](double) { return false; };
  // A worker has hung, and no other can take its place. It must end the process.
  Notify abort = [](const std::string&) { std::abort(); };
  // The job has ended with a worker still in a pass, so the process must end without waiting.
  std::function<void()> abandon_worker = [] {};
  Link* link = nullptr;  // To the other ranks, if there are any.
  std::chrono::steady_clock::time_point began = std::chrono::steady_clock::now();
};

}  // namespace ropesearch
