// A GPU's memory as the host device models it: poisoned, bounded, and watched for races.
#pragma once

#include <map>
#include <memory>

#include "kernels/cuda/device.h"

namespace ropesearch::cuda {

// Address space that costs nothing until it is touched. It reads as zeros, or faults if sealed.
Buffer reserve_address_space(int64_t bytes, bool sealed);

// A misuse throws std::logic_error. The addresses handed out fault if the host follows them.
// Unwritten memory reads as all ones, which is NaN in every dtype.
class HostMemory {
 public:
  Buffer allocate(int64_t bytes);
  int64_t allocated_bytes() const { return allocated_bytes_; }

  // Checks an access without making it.
  std::byte* reach(const void* address, int64_t bytes, Queue queue);
  void read(const void* address, void* to, int64_t bytes);
  void write(void* address, const void* from, int64_t bytes, Queue queue = Queue::compute);
  // Later accesses on `queue` are ordered after the other queue's earlier ones.
  void order_after_other(Queue queue) { ordered_until_[static_cast<int>(queue)] = clock_; }

  void read_floats(const std::byte* address, Dtype dtype, float* to, int64_t count);
  void write_floats(std::byte* address, Dtype dtype, const float* from, int64_t count);

  // What the kernels of kernels.h call.
  template <class T>
  T get(const T* address) {
    T value;
    check_alignment(address, alignof(T));
    read(address, &value, sizeof value);
    return value;
  }
  template <class T>
  void put(T* address, T value) {
    check_alignment(address, sizeof value);
    write(address, &value, sizeof value);
  }
  Pack load(const View& view, const Cell& cell);
  void store(const View& view, const Cell& cell, const Pack& pack);

  static void check_alignment(const void* address, int64_t bytes);

 private:
  struct Allocation {
    Buffer addresses;
    Buffer contents;  // Inverted, so that pages never touched hold the poison.
    int64_t bytes;
    std::array<int64_t, 2> last_access{};  // By queue.
  };

  std::map<const std::byte*, Allocation> allocations_;
  int64_t allocated_bytes_ = 0;
  int64_t clock_ = 0;
  std::array<int64_t, 2> ordered_until_{};
  std::vector<std::byte> stored_;
};

}  // namespace ropesearch::cuda
