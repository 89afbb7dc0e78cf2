// A real GPU behind the Device seam: every CUDA runtime and cuBLAS call of the project.
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <utility>

#include "kernels/cuda/device.h"
#include "kernels/cuda/driver.h"
#include "kernels/cuda/nvidia/cudnn_attention.h"
#include "kernels/cuda/nvidia/launch.h"
#include "kernels/module.h"

namespace ropesearch::cuda {
namespace {

// What cuBLAS's manual recommends for Hopper. cuDNN gets as much again.
constexpr int64_t kWorkspaceBytes = int64_t{32} << 20;
// Left free for kernels that load at first use, and for cudaMalloc's rounding up to 2 MiB.
constexpr int64_t kHeadroomBytes = int64_t{768} << 20;

void check(cudaError_t status, std::string_view call) {
  if (status != cudaSuccess) {
    throw std::runtime_error(fmt::format("{} failed: {}", call, cudaGetErrorString(status)));
  }
}

void check(cublasStatus_t status, std::string_view call) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw std::runtime_error(fmt::format("{} failed: {}", call, cublasGetStatusString(status)));
  }
}

// For destructors, which cannot throw.
void warn(cudaError_t status, const char* call) {
  if (status != cudaSuccess) std::fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(status));
}

struct Destroy {
  void operator()(cudaStream_t stream) const {
    warn(cudaStreamDestroy(stream), "cudaStreamDestroy");
  }
  void operator()(cudaEvent_t event) const { warn(cudaEventDestroy(event), "cudaEventDestroy"); }
  void operator()(cublasHandle_t blas) const {
    if (const cublasStatus_t status = cublasDestroy(blas); status != CUBLAS_STATUS_SUCCESS) {
      std::fprintf(stderr, "cublasDestroy: %s\n", cublasGetStatusString(status));
    }
  }
};

cudaDataType type_of(Dtype dtype) {
  return dtype == Dtype::f32 ? CUDA_R_32F : dtype == Dtype::bf16 ? CUDA_R_16BF : CUDA_R_16F;
}

void require_recent_driver() {
  int version = 0;  // 1000 * major + 10 * minor.
  check(cudaDriverGetVersion(&version), "cudaDriverGetVersion");
  if (version / 1000 < CUDART_VERSION / 1000) {
    throw std::runtime_error(fmt::format(
        "the driver supports CUDA {}.{}, and this build needs {}.0. Update the driver, or build "
        "with an older toolkit",
        version / 1000, version % 1000 / 10, CUDART_VERSION / 1000));
  }
}

class Gpu final : public Device {
 public:
  explicit Gpu(int index) : index_(index) {
    require_recent_driver();
    select();
    check(cudaGetDeviceProperties(&properties_, index), "cudaGetDeviceProperties");
    for (auto& [stream, mark] : queues_) {
      cudaStream_t new_stream = nullptr;
      check(cudaStreamCreateWithFlags(&new_stream, cudaStreamNonBlocking), "cudaStreamCreate");
      stream.reset(new_stream);
      cudaEvent_t event = nullptr;
      check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
      mark.reset(event);
    }
    workspace_ = allocate(2 * kWorkspaceBytes);
    cublasHandle_t blas = nullptr;
    check(cublasCreate(&blas), "cublasCreate");
    blas_.reset(blas);
    check(cublasSetStream(blas, compute()), "cublasSetStream");
    // After the stream, because setting that resets the workspace.
    check(cublasSetWorkspace(blas, workspace_.get(), kWorkspaceBytes), "cublasSetWorkspace");
    // Otherwise a split sum is added up in the output's precision.
    check(cublasSetMathMode(blas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
          "cublasSetMathMode");
  }

  ~Gpu() override {
    warn(cudaSetDevice(index_), "cudaSetDevice");
    warn(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  }

  std::string name() const override { return properties_.name; }
  int64_t multiprocessors() const override { return properties_.multiProcessorCount; }

  int64_t free_bytes() const override {
    select();
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    return std::max<int64_t>(0, static_cast<int64_t>(free) - kHeadroomBytes);
  }

  SharedMemory shared_memory() const override {
    if (properties_.integrated != 0) return {true};
#if CUDART_VERSION >= 12020
    int layout = cudaDeviceNumaConfigNone;
    // An older driver does not know the attribute.
    if (cudaDeviceGetAttribute(&layout, cudaDevAttrNumaConfig, index_) != cudaSuccess)
      cudaGetLastError();
    if (int node = 0; layout == cudaDeviceNumaConfigNumaNode) {
      check(cudaDeviceGetAttribute(&node, cudaDevAttrNumaId, index_), "cudaDeviceGetAttribute");
      return {true, node};
    }
#endif
    return {};
  }

  Buffer allocate(int64_t bytes) override {
    select();
    void* data = nullptr;
    check(cudaMalloc(&data, bytes), fmt::format("cudaMalloc of {} MiB", bytes >> 20));
    return {static_cast<std::byte*>(data), [index = index_](std::byte* memory) {
              warn(cudaSetDevice(index), "cudaSetDevice");
              // Either queue may still be using it.
              warn(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
              warn(cudaFree(memory), "cudaFree");
            }};
  }

  Buffer allocate_pinned(int64_t bytes) override {
    select();
    void* data = nullptr;
    check(cudaHostAlloc(&data, bytes, cudaHostAllocPortable),
          fmt::format("cudaHostAlloc of {} MiB", bytes >> 20));
    return {static_cast<std::byte*>(data), [index = index_](std::byte* memory) {
              warn(cudaSetDevice(index), "cudaSetDevice");
              warn(cudaFreeHost(memory), "cudaFreeHost");
            }};
  }

  void upload(const std::byte* from, std::byte* to, int64_t bytes) override {
    copy_and_wait(from, to, bytes, cudaMemcpyHostToDevice);
  }

  void download(const std::byte* from, std::byte* to, int64_t bytes) override {
    copy_and_wait(from, to, bytes, cudaMemcpyDeviceToHost);
  }

  void prefetch(const std::byte* pinned, std::byte* to, int64_t bytes) override {
    select();
    check(cudaMemcpyAsync(to, pinned, bytes, cudaMemcpyHostToDevice, stream_of(Queue::copy)),
          "cudaMemcpyAsync");
  }

  void finish_copies() override {
    select();
    check(cudaStreamSynchronize(stream_of(Queue::copy)), "cudaStreamSynchronize");
  }

  // A wait holds on to the event as it was then, so one event a queue is enough.
  void wait(Queue queue) override {
    select();
    const auto& [other, mark] = queues_[1 - static_cast<int>(queue)];
    check(cudaEventRecord(mark.get(), other.get()), "cudaEventRecord");
    check(cudaStreamWaitEvent(stream_of(queue), mark.get(), 0), "cudaStreamWaitEvent");
  }

  void zero(std::byte* data, int64_t bytes) override {
    select();
    check(cudaMemsetAsync(data, 0, bytes, compute()), "cudaMemsetAsync");
  }

  void copy(const std::byte* from, std::byte* to, int64_t bytes) override {
    select();
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, compute()), "cudaMemcpyAsync");
  }

  void launch(const Kernel& kernel) override {
    select();
    check(launch_on(compute(), kernel), "cudaLaunchKernel");
  }

  void gemm(const Gemm& g) override {
    select();
    const cublasOperation_t op_a = g.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N;
    const cublasOperation_t op_b = g.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N;
    const cudaDataType type = type_of(g.dtype);
    auto* c = const_cast<std::byte*>(g.c.data);
    if (g.batch == 1) {
      check(
          cublasGemmEx_64(blas_.get(), op_a, op_b, g.m, g.n, g.k, &g.alpha, g.a.data, type,
                          g.a.leading, g.b.data, type, g.b.leading, &g.beta, c, type_of(g.c_dtype),
                          g.c.leading, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
          "cublasGemmEx");
    } else {
      check(cublasGemmStridedBatchedEx_64(blas_.get(), op_a, op_b, g.m, g.n, g.k, &g.alpha,
                                          g.a.data, type, g.a.leading, g.a.batch_stride, g.b.data,
                                          type, g.b.leading, g.b.batch_stride, &g.beta, c,
                                          type_of(g.c_dtype), g.c.leading, g.c.batch_stride,
                                          g.batch, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
            "cublasGemmStridedBatchedEx");
    }
  }

  void fused_attention(const FusedProblem& problem, const FusedOperands& operands) override {
    select();
    if (!cudnn_) {
      auto* open = load_function<decltype(ropesearch_open_cudnn)>("cudnn", "ropesearch_open_cudnn");
      cudnn_.reset(open(compute(), workspace_.get() + kWorkspaceBytes, kWorkspaceBytes));
    }
    cudnn_->run(problem, operands);
  }

  void mark_time() override {
    select();
    if (marked_ == marks_.size()) {
      cudaEvent_t event = nullptr;
      check(cudaEventCreate(&event), "cudaEventCreate");
      marks_.emplace_back(event);
    }
    check(cudaEventRecord(marks_[marked_++].get(), compute()), "cudaEventRecord");
  }

  // From each mark to the next, since a float holds too few digits for a whole pass.
  std::vector<double> take_times() override {
    select();
    check(cudaStreamSynchronize(compute()), "cudaStreamSynchronize");
    std::vector<double> times(std::exchange(marked_, 0));
    for (size_t i = 1; i < times.size(); ++i) {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, marks_[i - 1].get(), marks_[i].get()),
            "cudaEventElapsedTime");
      times[i] = times[i - 1] + milliseconds / 1e3;
    }
    return times;
  }

 private:
  struct Stream {
    std::unique_ptr<CUstream_st, Destroy> handle;
    std::unique_ptr<CUevent_st, Destroy> mark;
  };

  // The current device belongs to the thread, and a worker changes threads.
  void select() const { check(cudaSetDevice(index_), "cudaSetDevice"); }

  cudaStream_t stream_of(Queue queue) const {
    return queues_[static_cast<int>(queue)].handle.get();
  }
  cudaStream_t compute() const { return stream_of(Queue::compute); }

  void copy_and_wait(const std::byte* from, std::byte* to, int64_t bytes, cudaMemcpyKind kind) {
    select();
    check(cudaMemcpyAsync(to, from, bytes, kind, compute()), "cudaMemcpyAsync");
    check(cudaStreamSynchronize(compute()), "cudaStreamSynchronize");
  }

  int index_;
  cudaDeviceProp properties_{};
  std::array<Stream, 2> queues_;
  std::vector<std::unique_ptr<CUevent_st, Destroy>> marks_;
  size_t marked_ = 0;
  Buffer workspace_;
  std::unique_ptr<cublasContext, Destroy> blas_;
  std::unique_ptr<CudnnAttention> cudnn_;
};

}  // namespace
}  // namespace ropesearch::cuda

ropesearch::cuda::Device* ropesearch_open_gpu(int index) {
  return new ropesearch::cuda::Gpu(index);
}
