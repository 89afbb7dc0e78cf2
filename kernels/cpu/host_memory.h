// The host's memory: how much this process may still take, and taking it.
#pragma once

#include <filesystem>

#include "kernels/backend.h"

namespace ropesearch {

// The least of what the system has available, the job's cgroup allows and `ulimit -v` leaves.
// `root` holds proc/ and sys/.
int64_t free_host_bytes(const std::filesystem::path& root = "/");

// The file cache that Linux drops on demand: in one NUMA node, or with -1 in all memory.
int64_t reclaimable_bytes(int numa_node, const std::filesystem::path& root = "/");

// Locked pages cannot be evicted, so locking more than is free gets the process killed. Throws
// InputError with these words instead.
void check_lockable(int64_t bytes, std::string_view what, std::string_view remedy);

// Page-aligned, and on huge pages where the system grants them.
Buffer allocate_host(int64_t bytes);

}  // namespace ropesearch
