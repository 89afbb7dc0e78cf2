#include "search/run/lock.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <condition_variable>
#include <fstream>

#include "kernels/error.h"

namespace ropesearch {
namespace {

namespace fs = std::filesystem;

// Opening it anew is what makes NFS show another node's writes.
std::string first_line(const fs::path& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

// Containers may share a host name, or differ in it on one kernel.
std::string this_node() { return first_line("/proc/sys/kernel/random/boot_id"); }

// In place and never shorter, so that no reader finds it empty.
void write_beat(const fs::path& path, const std::string& name, int64_t count) {
  Descriptor(path, O_WRONLY).write(fmt::format("{} {}\n", name, count));
}

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

FolderLock::FolderLock(fs::path file, Heartbeat heartbeat)
    : path_(std::move(file)),
      heartbeat_(std::move(heartbeat)),
      name_(fmt::format("{} {} {}", host_name(), this_node(), getpid())) {
  const bool had_dead_holder = outwait_holder();
  if (!file_.emplace(path_, O_RDWR | O_CREAT).try_lock()) {
    if (!had_dead_holder) refuse(first_line(path_));
    // The server keeps the dead node's lock on that file, and has none on a new one.
    fs::remove(path_);
    if (!file_.emplace(path_, O_RDWR | O_CREAT).try_lock()) refuse(first_line(path_));
  }
  flock_excludes_ = !Descriptor(path_, O_RDWR).try_lock();
  // Or the next job would find the same dead beat, and take this one's flock for its.
  if (had_dead_holder || outwait_holder()) hold();
}

FolderLock::~FolderLock() {
  if (!thread_.joinable()) return;
  thread_.request_stop();
  thread_.join();
  std::error_code ignored;
  if (is_ours()) fs::resize_file(path_, 0, ignored);
}

void FolderLock::hold() {
  if (thread_.joinable()) return;
  outwait_holder();  // One may have started while this job loaded its model.
  write_beat(path_, name_, 0);
  thread_ = std::jthread([this](const std::stop_token& stop) { beat(stop); });
}

bool FolderLock::outwait_holder() {
  const std::string last = first_line(path_);
  const bool on_this_node = last.find(" " + this_node() + " ") != std::string::npos;
  if (last.empty() || (on_this_node && flock_excludes_)) return false;
  const auto end = std::chrono::steady_clock::now() + heartbeat_.patience;
  while (last != dead_ && std::chrono::steady_clock::now() < end) {
    std::this_thread::sleep_for(heartbeat_.period / 4);
    const std::string now = first_line(path_);
    if (now.empty()) return false;
    if (now != last) refuse(now);
  }
  dead_ = last;
  return true;
}

void FolderLock::refuse(const std::string& holder) const {
  throw InputError("another job is running in {}{}; wait for it, or give a new --out",
                   path_.parent_path().string(),
                   holder.empty() ? "" : ", on " + holder.substr(0, holder.find(' ')));
}

bool FolderLock::is_ours() const { return first_line(path_).starts_with(name_ + " "); }

void FolderLock::beat(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any woken;
  const auto stopped = [&] { return stop.stop_requested(); };
  for (int64_t count = 1; !woken.wait_for(lock, stop, heartbeat_.period, stopped); ++count) {
    if (const std::string holder = first_line(path_);
        !holder.empty() && !holder.starts_with(name_ + " ")) {
      const std::string message =
          fmt::format("a job on {} has taken over {}, so this one ends",
                      holder.substr(0, holder.find(' ')), path_.parent_path().string());
      if (heartbeat_.lost) return heartbeat_.lost(message);
      fmt::print(stderr, "ropesearch: {}\n", message);
      std::_Exit(1);
    }
    try {
      write_beat(path_, name_, count);
    } catch (const std::system_error&) {
      // The job's own next write reports what is wrong with the folder.
    }
  }
}

}  // namespace ropesearch
