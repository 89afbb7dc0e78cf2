// The CUDA backend's seam, implemented strictly on the host: it refuses what cuBLAS or cuDNN would,
// and what would only work by luck on a GPU. It proves indexing and order, not launches or speed.
#pragma once

#include <limits>

#include "tests/kernels/host_memory.h"

namespace ropesearch::cuda {

class HostDevice : public Device {
 public:
  int64_t capacity = int64_t{79} << 30;
  int64_t multiprocessor_count = 1;
  std::string kind = "host device";
  SharedMemory shared;
  // Only this many last rows of a kernel, or last columns of a product, are computed. A test can
  // then reach the far end of a huge matrix at no cost.
  int64_t last_rows = std::numeric_limits<int64_t>::max();
  // Uploads are only checked, for models too large to copy.
  bool skip_uploads = false;

  // A letter for each call: a allocates, u uploads, d downloads, p prefetches and k computes.
  std::string trace;
  std::vector<FusedProblem> fused_problems;
  int64_t allocated_bytes() const { return memory_.allocated_bytes(); }
  int64_t pinned_bytes() const { return pinned_bytes_; }

  std::string name() const override { return kind; }
  int64_t multiprocessors() const override { return multiprocessor_count; }
  int64_t free_bytes() const override { return capacity - allocated_bytes(); }
  SharedMemory shared_memory() const override { return shared; }
  Buffer allocate(int64_t bytes) override;
  Buffer allocate_pinned(int64_t bytes) override;
  void upload(const std::byte* from, std::byte* to, int64_t bytes) override;
  void download(const std::byte* from, std::byte* to, int64_t bytes) override;
  void prefetch(const std::byte* pinned, std::byte* to, int64_t bytes) override;
  void finish_copies() override;
  void wait(Queue queue) override { memory_.order_after_other(queue); }
  void zero(std::byte* data, int64_t bytes) override;
  void copy(const std::byte* from, std::byte* to, int64_t bytes) override;
  void launch(const Kernel& kernel) override;
  void gemm(const Gemm& gemm) override;
  void fused_attention(const FusedProblem& problem, const FusedOperands& operands) override;
  void mark_time() override;
  std::vector<double> take_times() override;

 private:
  int64_t first_of(int64_t rows) const { return rows - std::min(rows, last_rows); }

  void check_copies() const;

  HostMemory memory_;
  std::vector<double> marks_;
  // Prefetches that the host has not waited for, each with what its source held.
  std::vector<std::pair<std::weak_ptr<std::byte>, std::vector<std::byte>>> copying_;
  int64_t pinned_bytes_ = 0;
};

}  // namespace ropesearch::cuda
