#include "search/run/watchdog.h"

namespace ropesearch {

Watchdog::Watchdog(Alarm alarm)
    : alarm_(std::move(alarm)),
      thread_([this](const std::stop_token& stop) { tick_until(stop); }) {}

Watchdog::Watch::Watch(Watchdog& watchdog, const std::string& worker, double most_seconds)
    : watchdog_(watchdog) {
  const std::lock_guard lock(watchdog_.mutex_);
  watchdog_.passes_[this] = {worker, most_seconds};
}

Watchdog::Watch::~Watch() {
  const std::lock_guard lock(watchdog_.mutex_);
  watchdog_.passes_.erase(this);
}

void Watchdog::tick_until(const std::stop_token& stop) {
  constexpr std::chrono::duration<double> kTick(0.2);
  std::condition_variable_any woken;
  std::unique_lock lock(mutex_);
  while (!woken.wait_for(lock, stop, kTick, [&] { return stop.stop_requested(); })) {
    for (auto& [pass, watched] : passes_) {
      watched.seconds += kTick.count();
      if (watched.seconds <= watched.most_seconds + kTick.count()) continue;
      const Watched late = watched;
      lock.unlock();
      alarm_(late.worker, late.most_seconds);
      return;
    }
  }
}

}  // namespace ropesearch
