// Keeps a second job out of a run folder, also where flock does not reach across nodes, as on some
// Lustre mounts, or outlives a dead node, as on NFS.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <thread>

#include "eval/io/descriptor.h"

namespace ropesearch {

std::string host_name();

struct Heartbeat {
  std::chrono::duration<double> period{2};
  // A holder on another node counts as dead after so long without a beat.
  std::chrono::duration<double> patience{30};
  // Called, on another thread, if a job has taken the lock from this one. By default it ends the
  // process, which must write nothing more.
  std::function<void(const std::string& message)> lost;
};

// The file names its holder, who rewrites it at each beat. flock decides between jobs of one node.
class FolderLock {
 public:
  // Throws InputError if another job is alive, and std::system_error. It writes nothing, unless a
  // dead holder must be replaced.
  explicit FolderLock(std::filesystem::path file, Heartbeat heartbeat = {});
  ~FolderLock();

  // Starts the heartbeat. Throws as the constructor does.
  void hold();

 private:
  // Whether the file names a holder of whom flock cannot tell, and who is dead.
  bool outwait_holder();
  [[noreturn]] void refuse(const std::string& holder) const;
  void beat(const std::stop_token& stop);
  bool is_ours() const;

  std::filesystem::path path_;
  Heartbeat heartbeat_;
  std::optional<Descriptor> file_;
  bool flock_excludes_ = true;  // Some mounts have no locks at all.
  std::string dead_;            // The last beat of a holder that is known to be.
  std::string name_;
  std::jthread thread_;
};

}  // namespace ropesearch
