#include "tests/kernels/host_memory.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <stdexcept>

#include "kernels/convert.h"

namespace ropesearch::cuda {
namespace {

// Keeps an overrun from landing in the next allocation.
constexpr int64_t kGapBytes = int64_t{1} << 20;

void copy_inverted(const void* from, void* to, int64_t bytes) {
  const auto* source = static_cast<const std::byte*>(from);
  std::transform(source, source + bytes, static_cast<std::byte*>(to),
                 [](std::byte byte) { return ~byte; });
}

}  // namespace

Buffer reserve_address_space(int64_t bytes, bool sealed) {
  const size_t size = std::max<int64_t>(bytes, 1);
  void* memory = mmap(nullptr, size, sealed ? PROT_NONE : PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();  // NOLINT(performance-no-int-to-ptr)
  return {static_cast<std::byte*>(memory), [size](std::byte* data) { munmap(data, size); }};
}

Buffer HostMemory::allocate(int64_t bytes) {
  Allocation allocation{reserve_address_space(bytes + kGapBytes, true),
                        reserve_address_space(bytes, false), bytes};
  std::byte* address = allocation.addresses.get();
  allocations_.emplace(address, std::move(allocation));
  allocated_bytes_ += bytes;
  return {address, [this, bytes](std::byte* freed) {
            allocations_.erase(freed);
            allocated_bytes_ -= bytes;
          }};
}

std::byte* HostMemory::reach(const void* address, int64_t bytes, Queue queue) {
  const auto* first = static_cast<const std::byte*>(address);
  const auto after = allocations_.upper_bound(first);
  if (after == allocations_.begin()) throw std::logic_error("an access outside device memory");
  auto& [start, allocation] = *std::prev(after);
  const int64_t offset = first - start;
  if (bytes < 0 || offset + bytes > allocation.bytes) {
    throw std::logic_error(fmt::format("an access outside device memory: {} bytes at {} of {}",
                                       bytes, offset, allocation.bytes));
  }
  const int own = static_cast<int>(queue);
  if (allocation.last_access[1 - own] > ordered_until_[own]) {
    throw std::logic_error("a race between the copy queue and the compute queue");
  }
  allocation.last_access[own] = ++clock_;
  return allocation.contents.get() + offset;
}

void HostMemory::read(const void* address, void* to, int64_t bytes) {
  copy_inverted(reach(address, bytes, Queue::compute), to, bytes);
}

void HostMemory::write(void* address, const void* from, int64_t bytes, Queue queue) {
  copy_inverted(from, reach(address, bytes, queue), bytes);
}

void HostMemory::read_floats(const std::byte* address, Dtype dtype, float* to, int64_t count) {
  check_alignment(address, size_of(dtype));
  stored_.resize(count * size_of(dtype));
  read(address, stored_.data(), std::ssize(stored_));
  convert(stored_.data(), dtype, to, Dtype::f32, count);
}

void HostMemory::write_floats(std::byte* address, Dtype dtype, const float* from, int64_t count) {
  check_alignment(address, size_of(dtype));
  stored_.resize(count * size_of(dtype));
  convert(from, Dtype::f32, stored_.data(), dtype, count);
  write(address, stored_.data(), std::ssize(stored_));
}

Pack HostMemory::load(const View& view, const Cell& cell) {
  Pack pack{};
  read_floats(view.at(cell), view.dtype, pack.lane, cell.count);
  return pack;
}

void HostMemory::store(const View& view, const Cell& cell, const Pack& pack) {
  write_floats(view.at(cell), view.dtype, pack.lane, cell.count);
}

void HostMemory::check_alignment(const void* address, int64_t bytes) {
  if (reinterpret_cast<intptr_t>(address) % bytes != 0) {
    throw std::logic_error(fmt::format("an address that is not a multiple of {}", bytes));
  }
}

}  // namespace ropesearch::cuda
