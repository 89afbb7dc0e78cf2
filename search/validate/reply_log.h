// A server's replies, recorded as they come, so that a stopped validation resumes.
#pragma once

#include <chrono>
#include <mutex>

#include "eval/io/descriptor.h"
#include "search/run/observer.h"
#include "search/validate/endpoint.h"

namespace ropesearch {

// It is removed once the validation has finished: the same address may serve another model
// tomorrow.
class ReplyLog {
 public:
  ReplyLog(fs::path path, const Observer& observer, int64_t total_tokens);

  // The recorded reply under `key`, or else that of `ask`, which is recorded if `keep` says so.
  // Threads may share it. Throws Stopped.
  Reply reply(std::string_view stage, const std::string& key, int64_t tokens,
              const std::function<Reply()>& ask, const std::function<bool(const Reply&)>& keep);
  void remove() const;

 private:
  fs::path path_;
  Descriptor file_;
  const Observer& observer_;
  std::map<std::string, Reply> replies_;
  Progress progress_;
  double longest_ = 0;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  std::mutex mutex_;
};

}  // namespace ropesearch
