#include "cli/stopper.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <csignal>

#include "kernels/error.h"

namespace ropesearch::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

const Clock::time_point kStarted = Clock::now();
std::atomic<bool> signalled = false;

double now() { return Seconds(Clock::now() - kStarted).count(); }

// The time that is kept for writing the outputs.
double margin(double limit) { return std::clamp(limit / 50, 0.5, 30.0); }

// The last moment at which a pass may end.
double deadline(double limit) { return limit - margin(limit); }

}  // namespace

void catch_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) {
    std::signal(signal, [](int) { signalled = true; });
  }
}

Stopper::Stopper(double limit, std::function<void(const std::string&)> end_now)
    : limit_(limit),
      end_now_(std::move(end_now)),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Stopper::require_room(double pass_seconds) const {
  const double start = now();
  const double end = start + pass_seconds;
  // Where the start alone has used the time up, a rerun may do better: its files are cached.
  const bool slow_start = start >= limit_ && pass_seconds < deadline(limit_);
  if (limit_ == 0 || end < deadline(limit_) || slow_start || signalled) return;
  throw InputError(
      "--time-limit of {:g} s leaves no room for a pass: starting took {:.1f} s, and a pass takes "
      "about {:.2g} s; give at least {:.0f}s",
      limit_, start, pass_seconds, std::ceil(end + margin(end + margin(end))));
}

bool Stopper::should_stop(double pass_seconds) {
  const std::lock_guard lock(mutex_);
  if (!last_pass_ && !stopping_) require_room(pass_seconds);
  stopping_ = stopping_ || signalled || now() + pass_seconds >= deadline(limit_);
  if (stopping_) return true;
  ++passes_in_flight_;
  last_pass_ = now();
  return false;
}

void Stopper::end_pass() {
  const std::lock_guard lock(mutex_);
  --passes_in_flight_;
  last_pass_ = now();
}

std::optional<std::string> Stopper::reason_to_end_now() const {
  // A job that is about to ask is left to, since it then writes its outputs so far.
  constexpr double kPatienceAfterSignal = 5;
  // Enough for a small job to time a pass, and so to name the limit that it needs.
  constexpr double kLeastLimit = 2;
  if (stopping_ || passes_in_flight_ > 0) return std::nullopt;
  const double idle = last_pass_ ? now() - *last_pass_ : INFINITY;
  if (signalled && idle > kPatienceAfterSignal) return "Stopped by a signal.";
  if (deadline(limit_) <= 0 || now() < std::max(limit_, kLeastLimit) || idle < margin(limit_))
    return std::nullopt;
  return last_pass_ ? "Stopped at the time limit."
                    : "Stopped at the time limit, before the first pass; raise --time-limit.";
}

void Stopper::watch(const std::stop_token& stop) {
  std::condition_variable_any woken;
  std::unique_lock lock(mutex_);
  while (!woken.wait_for(lock, stop, Seconds(0.05), [&] { return stop.stop_requested(); })) {
    if (const auto reason = reason_to_end_now()) end_now_(*reason);
  }
}

}  // namespace ropesearch::cli
