#include "search/validate/reply_log.h"

#include <fcntl.h>

#include "eval/io/serialise.h"
#include "search/run/scheduler.h"

namespace ropesearch {

ReplyLog::ReplyLog(fs::path path, const Observer& observer, int64_t total_tokens)
    : path_(std::move(path)),
      file_(path_, O_WRONLY | O_CREAT | O_APPEND, 0600),
      observer_(observer),
      progress_{.total_passes = static_cast<double>(total_tokens)} {
  const std::string bytes = read_bytes(path_);
  read_journal_lines(bytes, [&](const Json& record) {
    replies_[record.at("request")] = deserialise<Reply>(record.at("reply"));
  });
  fs::resize_file(path_, bytes.rfind('\n') + 1);
}

Reply ReplyLog::reply(std::string_view stage, const std::string& key, int64_t tokens,
                      const std::function<Reply()>& ask,
                      const std::function<bool(const Reply&)>& keep) {
  const std::string hash = to_hex(hash_of(key));
  std::unique_lock lock(mutex_);
  progress_.stage = stage;
  const auto count = [&] {
    progress_.tokens += tokens;
    progress_.passes += static_cast<double>(tokens);
  };
  if (const auto found = replies_.find(hash); found != replies_.end()) {
    count();
    progress_.reused_tokens += tokens;
    progress_.reused_passes += static_cast<double>(tokens);
    return found->second;
  }
  if (observer_.should_stop(longest_)) throw Stopped({});
  lock.unlock();
  Reply reply = ask();
  lock.lock();
  if (keep(reply)) {
    file_.write(journal_line({{"request", hash}, {"reply", serialise(reply)}}));
    replies_[hash] = reply;
  }
  count();
  longest_ = std::fmax(longest_, reply.seconds);
  progress_.seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count();
  observer_.progress(progress_);
  return reply;
}

void ReplyLog::remove() const { fs::remove(path_); }

}  // namespace ropesearch
