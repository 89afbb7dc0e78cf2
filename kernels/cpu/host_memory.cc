#include "kernels/cpu/host_memory.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <limits>

#include "kernels/error.h"

namespace ropesearch {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

// The number that follows this word, or with none the file's first.
std::optional<int64_t> read_number(const fs::path& path, std::string_view name = "") {
  std::ifstream file(path);
  for (std::string word; !name.empty() && file >> word && word != name;) continue;
  int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

// A "Name: 123 kB" line.
int64_t read_kilobytes(const fs::path& path, std::string_view name, int64_t otherwise = 0) {
  const std::optional<int64_t> count = read_number(path, name);
  return count ? *count * 1024 : otherwise;
}

// Its usage counts every process in it, and pinned pages, which are shared memory and so lie on
// neither list of file pages.
int64_t left_in_cgroup(const fs::path& group, bool unified) {
  const auto limit = read_number(group / (unified ? "memory.max" : "memory.limit_in_bytes"));
  if (!limit) return kUnlimited;
  int64_t used =
      read_number(group / (unified ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
  for (const std::string list : {"active_file", "inactive_file"})
    used -= read_number(group / "memory.stat", unified ? list : "total_" + list).value_or(0);
  return *limit - std::max<int64_t>(used, 0);
}

// Slurm and containers set the limit on an ancestor of the process's own group.
int64_t left_in_cgroups(const fs::path& root) {
  int64_t left = kUnlimited;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string::npos) continue;
    const fs::path top = root / (unified ? "sys/fs/cgroup" : "sys/fs/cgroup/memory");
    fs::path group;
    for (const auto& part : fs::path(line.substr(line.find('/')))) {
      group = group.empty() ? top : group / part;
      left = std::min(left, left_in_cgroup(group, unified));
    }
  }
  return left;
}

}  // namespace

int64_t reclaimable_bytes(int numa_node, const fs::path& root) {
  if (numa_node < 0) {
    const fs::path all = root / "proc/meminfo";
    return std::max<int64_t>(read_kilobytes(all, "MemAvailable:") - read_kilobytes(all, "MemFree:"),
                             0);
  }
  const fs::path node = root / fmt::format("sys/devices/system/node/node{}/meminfo", numa_node);
  return read_kilobytes(node, "Active(file):") + read_kilobytes(node, "Inactive(file):");
}

int64_t free_host_bytes(const fs::path& root) {
  int64_t free = std::min(read_kilobytes(root / "proc/meminfo", "MemAvailable:", kUnlimited),
                          left_in_cgroups(root));
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    const int64_t mapped = read_kilobytes("/proc/self/status", "VmSize:");
    free = std::min(free, static_cast<int64_t>(limit.rlim_cur) - mapped);
  }
  return std::max<int64_t>(free, 0);
}

void check_lockable(int64_t bytes, std::string_view what, std::string_view remedy) {
  if (const int64_t free = free_host_bytes(); bytes > free) {
    throw InputError(
        "{} needs {} MiB of locked host memory, and {} MiB are left; {}, or use a node with more "
        "memory",
        what, bytes >> 20, free >> 20, remedy);
  }
}

Buffer allocate_host(int64_t bytes) {
  const size_t size = std::max<int64_t>(bytes, 1);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();  // NOLINT(performance-no-int-to-ptr)
  madvise(memory, size, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), [size](std::byte* data) { munmap(data, size); }};
}

}  // namespace ropesearch
