#include "kernels/cuda/nvidia/launch.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cstring>
#include <limits>

namespace ropesearch::cuda {
namespace {

constexpr int kWarp = 32;
constexpr int kMapThreads = 256;
constexpr int kMaxRowThreads = 512;
constexpr int kPacksPerRowThread = 2;

template <class T>
struct alignas(16) Vector {
  T lane[kPack];
};

// Whole, aligned packs move in 16-byte accesses, and the rest an element at a time.
struct GlobalMemory {
  template <class T>
  __device__ T get(const T* from) const {
    return *from;
  }
  template <class T>
  __device__ void put(T* to, T value) const {
    *to = value;
  }

  __device__ __forceinline__ Pack load(const View& view, const Cell& cell) const {
    if (view.dtype == Dtype::f32) return load_as<float>(view.at(cell), cell.count);
    if (view.dtype == Dtype::bf16) return load_as<__nv_bfloat16>(view.at(cell), cell.count);
    return load_as<__half>(view.at(cell), cell.count);
  }

  __device__ __forceinline__ void store(const View& view, const Cell& cell,
                                        const Pack& pack) const {
    if (view.dtype == Dtype::f32) return store_as<float>(view.at(cell), cell.count, pack);
    if (view.dtype == Dtype::bf16) return store_as<__nv_bfloat16>(view.at(cell), cell.count, pack);
    store_as<__half>(view.at(cell), cell.count, pack);
  }

 private:
  __device__ static bool is_vector(const std::byte* address, int count) {
    return count == kPack && reinterpret_cast<uintptr_t>(address) % sizeof(uint4) == 0;
  }

  // Through uint4, because the compiler splits a copy of 16-bit class types.
  template <class T>
  __device__ __forceinline__ static void copy(const void* from, void* to) {
    for (size_t i = 0; i < sizeof(Vector<T>) / sizeof(uint4); ++i) {
      static_cast<uint4*>(to)[i] = static_cast<const uint4*>(from)[i];
    }
  }

  template <class T>
  __device__ __forceinline__ static Pack load_as(const std::byte* from, int count) {
    Pack pack;
    if (is_vector(from, count)) {
      Vector<T> vector;
      copy<T>(from, &vector);
      for (int i = 0; i < kPack; ++i) pack.lane[i] = static_cast<float>(vector.lane[i]);
    } else {
      for (int i = 0; i < kPack; ++i) {
        pack.lane[i] = i < count ? static_cast<float>(reinterpret_cast<const T*>(from)[i]) : 0;
      }
    }
    return pack;
  }

  template <class T>
  __device__ __forceinline__ static void store_as(std::byte* to, int count, const Pack& pack) {
    if (is_vector(to, count)) {
      Vector<T> vector;
      for (int i = 0; i < kPack; ++i) vector.lane[i] = static_cast<T>(pack.lane[i]);
      copy<T>(&vector, to);
    } else {
      for (int i = 0; i < kPack; ++i) {
        if (i < count) reinterpret_cast<T*>(to)[i] = static_cast<T>(pack.lane[i]);
      }
    }
  }
};

template <class K>
__global__ void __launch_bounds__(kMapThreads) map_packs(const K kernel) {
  const int64_t index = int64_t{blockIdx.x} * kMapThreads + threadIdx.x;
  const int64_t packs = kernel.grid.packs();
  const int64_t row = index / packs;
  GlobalMemory memory;
  if (row < kernel.grid.rows) kernel.apply(memory, kernel.grid.cell(row, index - row * packs));
}

// The result is in lane 0. The tree is fixed, so a sum is the same in every run.
template <class Total>
__device__ Total merge_warp(Total total) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    float words[sizeof(Total) / sizeof(float)];
    memcpy(words, &total, sizeof total);
    for (float& word : words) word = __shfl_down_sync(0xFFFFFFFF, word, distance);
    Total other;
    memcpy(&other, words, sizeof other);
    total = merge(total, other);
  }
  return total;
}

// One block of whole warps for each row.
template <class K>
__global__ void __launch_bounds__(kMaxRowThreads) reduce_rows(const K kernel) {
  using Total = typename K::Total;
  // Shared variables cannot have a constructor.
  __shared__ float storage[kMaxRowThreads / kWarp][sizeof(Total) / sizeof(float)];
  const int64_t row = blockIdx.x;
  const int64_t packs = kernel.grid.packs();
  GlobalMemory memory;

  Total total;
  for (int64_t pack = threadIdx.x; pack < packs; pack += blockDim.x) {
    total = merge(total, kernel.fold(memory, kernel.grid.cell(row, pack)));
  }
  total = merge_warp(total);
  if (threadIdx.x % kWarp == 0) memcpy(storage[threadIdx.x / kWarp], &total, sizeof total);
  __syncthreads();
  if (threadIdx.x < kWarp) {
    total = {};
    if (threadIdx.x < blockDim.x / kWarp) memcpy(&total, storage[threadIdx.x], sizeof total);
    total = merge_warp(total);
  }

  if constexpr (Rewrites<K, GlobalMemory>) {
    using Finished = decltype(kernel.finish(memory, row, total));
    __shared__ Finished finished;
    if (threadIdx.x == 0) finished = kernel.finish(memory, row, total);
    __syncthreads();
    for (int64_t pack = threadIdx.x; pack < packs; pack += blockDim.x) {
      kernel.rewrite(memory, kernel.grid.cell(row, pack), finished);
    }
  } else if (threadIdx.x == 0) {
    kernel.finish(memory, row, total);
  }
}

template <class K>
cudaError_t start(void (*entry)(K), int64_t blocks, int64_t threads, cudaStream_t stream,
                  K kernel) {
  if (blocks == 0) return cudaSuccess;
  if (blocks > std::numeric_limits<int32_t>::max()) return cudaErrorInvalidConfiguration;
  void* arguments[] = {&kernel};
  return cudaLaunchKernel(entry, dim3(blocks), dim3(threads), arguments, 0, stream);
}

}  // namespace

cudaError_t launch_on(cudaStream_t stream, const Kernel& any) {
  return std::visit(
      [stream]<class K>(const K& kernel) {
        const Grid& grid = kernel.grid;
        if constexpr (Reduction<K>) {
          const int64_t threads = round_up(ceil_div(grid.packs(), kPacksPerRowThread), kWarp);
          return start(reduce_rows<K>, grid.rows, std::min<int64_t>(threads, kMaxRowThreads),
                       stream, kernel);
        } else {
          return start(map_packs<K>, ceil_div(grid.rows * grid.packs(), kMapThreads), kMapThreads,
                       stream, kernel);
        }
      },
      any);
}

}  // namespace ropesearch::cuda
