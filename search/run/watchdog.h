// Notices a pass that does not end.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>

namespace ropesearch {

// It counts its own ticks and not the clock, so a job that was suspended whole raises no alarm.
class Watchdog {
 public:
  using Alarm = std::function<void(const std::string& worker, double seconds)>;

  explicit Watchdog(Alarm alarm);

  // Watches a pass for as long as it lives.
  class Watch {
   public:
    Watch(Watchdog& watchdog, const std::string& worker, double most_seconds);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

   private:
    Watchdog& watchdog_;
  };

 private:
  struct Watched {
    std::string worker;
    double most_seconds = 0;
    double seconds = 0;
  };

  void tick_until(const std::stop_token& stop);

  Alarm alarm_;
  std::mutex mutex_;
  std::map<const Watch*, Watched> passes_;
  std::jthread thread_;
};

}  // namespace ropesearch
