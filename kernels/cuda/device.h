// The seam between the CUDA backend and NVIDIA's libraries. Tests put a host device behind it.
#pragma once

#include <array>
#include <compare>
#include <memory>
#include <string>

#include "kernels/backend.h"
#include "kernels/cuda/kernels.h"

namespace ropesearch::cuda {

// A batch of column-major matrices. Both strides count elements.
struct Operand {
  const std::byte* data = nullptr;
  int64_t leading = 0;
  int64_t batch_stride = 0;
};

// As cuBLAS has it, c[m, n] = alpha * op(a)[m, k] * op(b)[k, n] + beta * c, summed in fp32.
struct Gemm {
  bool transpose_a = false;
  bool transpose_b = false;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t batch = 1;
  Dtype dtype = Dtype::f32;    // Of a and b.
  Dtype c_dtype = Dtype::f32;  // The same, or f32.
  float alpha = 1;
  float beta = 0;
  Operand a;
  Operand b;
  Operand c;
};

// As cuDNN has it: batch, head, row, column. Strides count elements.
struct FusedLayout {
  std::array<int64_t, 4> sizes{};
  std::array<int64_t, 4> strides{};

  auto operator<=>(const FusedLayout&) const = default;  // NOLINT(modernize-use-nullptr)
};

// All that a cuDNN plan for attention depends on.
struct FusedProblem {
  Dtype dtype = Dtype::bf16;
  FusedLayout queries;
  FusedLayout keys;
  FusedLayout values;
  FusedLayout out;
  float scale = 1;
  // Or else every query sees every key, and its log-sum-exp is written too.
  bool causal = true;
  bool bottom_right = false;  // The diagonal ends at the last key, or else starts at the first.
  int64_t left_bound = 0;     // Keys seen, the diagonal's included. Zero means all.

  auto operator<=>(const FusedProblem&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct FusedOperands {
  std::byte* queries;
  std::byte* keys;
  std::byte* values;
  std::byte* out;
  float* log_sums;  // [head][query], of the scaled scores.
};

// Work on one queue runs in order. The two queues overlap, except as `wait` orders them.
enum class Queue { compute, copy };

// Whether Linux may keep its file cache in a GPU's memory, which the driver then calls used.
struct SharedMemory {
  bool with_host = false;
  int numa_node = -1;  // The GPU's own, as on GH200. With none, all memory is one, as on GB10.
};

// One GPU. Every method throws where a library reports a failure.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string name() const = 0;
  virtual int64_t multiprocessors() const = 0;
  virtual int64_t free_bytes() const = 0;
  virtual SharedMemory shared_memory() const = 0;

  virtual Buffer allocate(int64_t bytes) = 0;
  // Page-locked host memory that every device can read. It may outlive this one.
  virtual Buffer allocate_pinned(int64_t bytes) = 0;

  // These two wait for the compute queue, and for the copy.
  virtual void upload(const std::byte* from, std::byte* to, int64_t bytes) = 0;
  virtual void download(const std::byte* from, std::byte* to, int64_t bytes) = 0;
  // On the copy queue.
  virtual void prefetch(const std::byte* pinned, std::byte* to, int64_t bytes) = 0;
  // The host waits for the copy queue, and may then change what was prefetched.
  virtual void finish_copies() = 0;
  // Later work on `queue` waits for what the other queue has been given so far. The host does not.
  virtual void wait(Queue queue) = 0;

  // On the compute queue.
  virtual void zero(std::byte* data, int64_t bytes) = 0;
  virtual void copy(const std::byte* from, std::byte* to, int64_t bytes) = 0;
  virtual void launch(const Kernel& kernel) = 0;
  virtual void gemm(const Gemm& gemm) = 0;
  virtual void fused_attention(const FusedProblem& problem, const FusedOperands& operands) = 0;
  // Notes when the compute queue gets here.
  virtual void mark_time() = 0;
  // Waits for the marks, and gives and forgets them, in seconds from the first.
  virtual std::vector<double> take_times() = 0;
};

}  // namespace ropesearch::cuda
