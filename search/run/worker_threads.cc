#include "search/run/worker_threads.h"

#include <condition_variable>
#include <deque>
#include <mutex>

namespace ropesearch {

struct WorkerThreads::Shared {
  struct Inbox {
    std::optional<PassRequest> pass;  // Until it has been run.
    std::condition_variable filled;
  };

  explicit Shared(size_t workers) : inboxes(workers) {}

  void serve(size_t index, const Worker& worker) {
    Inbox& inbox = inboxes[index];
    std::unique_lock lock(mutex);
    while (true) {
      inbox.filled.wait(lock, [&] { return inbox.pass || closed; });
      if (!inbox.pass) return;
      const PassRequest& pass = *inbox.pass;
      lock.unlock();
      Outcome outcome{index};
      try {
        outcome.result = worker.run(pass);
      } catch (...) {
        outcome.error = std::current_exception();
      }
      lock.lock();
      inbox.pass.reset();
      outcomes.push_back(std::move(outcome));
      ended.notify_one();
    }
  }

  std::mutex mutex;
  std::vector<Inbox> inboxes;
  std::deque<Outcome> outcomes;
  std::condition_variable ended;
  bool closed = false;
};

WorkerThreads::WorkerThreads(const std::vector<Worker>& workers)
    : shared_(std::make_shared<Shared>(workers.size())) {
  for (const Worker& worker : workers)
    threads_.emplace_back(&Shared::serve, shared_, threads_.size(), worker);
}

WorkerThreads::~WorkerThreads() {
  std::unique_lock lock(shared_->mutex);
  shared_->closed = true;
  for (size_t i = 0; i < threads_.size(); ++i) {
    if (shared_->inboxes[i].pass) threads_[i].detach();
    shared_->inboxes[i].filled.notify_one();
  }
  lock.unlock();
  for (std::thread& thread : threads_) {
    if (thread.joinable()) thread.join();
  }
}

void WorkerThreads::start(size_t worker, PassRequest pass) {
  const std::lock_guard lock(shared_->mutex);
  shared_->inboxes[worker].pass = std::move(pass);
  shared_->inboxes[worker].filled.notify_one();
}

std::optional<WorkerThreads::Outcome> WorkerThreads::wait(std::chrono::duration<double> most) {
  std::unique_lock lock(shared_->mutex);
  if (!shared_->ended.wait_for(lock, most, [&] { return !shared_->outcomes.empty(); }))
    return std::nullopt;
  Outcome outcome = std::move(shared_->outcomes.front());
  shared_->outcomes.pop_front();
  return outcome;
}

}  // namespace ropesearch
