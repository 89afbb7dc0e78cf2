#include "kernels/cpu/host_memory.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>

#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

// A "Name: 123 kB" line of a file under /proc.
int64_t read_kilobytes(const char* path, std::string_view name, int64_t otherwise) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(name)) return std::stoll(line.substr(name.size())) * 1024;
  }
  return otherwise;
}

// Slurm and containers set the limit on an ancestor of the process's own group.
int64_t cgroup_limit() {
  int64_t limit = kUnlimited;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string::npos) continue;
    const std::filesystem::path root = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    std::filesystem::path folder;
    for (const auto& part : std::filesystem::path(line.substr(line.find('/')))) {
      folder = folder.empty() ? root : folder / part;
      std::ifstream file(folder / (unified ? "memory.max" : "memory.limit_in_bytes"));
      if (int64_t bytes = 0; file >> bytes) limit = std::min(limit, bytes);
    }
  }
  return limit;
}

}  // namespace

int64_t free_host_bytes() {
  int64_t free = std::min(read_kilobytes("/proc/meminfo", "MemAvailable:", kUnlimited),
                          cgroup_limit() - read_kilobytes("/proc/self/status", "RssAnon:", 0));
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    const int64_t mapped = read_kilobytes("/proc/self/status", "VmSize:", 0);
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
