#include "tests/kernels/host_device.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "kernels/convert.h"

namespace ropesearch::cuda {
namespace {

void require(bool condition, const char* rule) {
  if (!condition) throw std::logic_error(rule);
}

// The value nearest to `value` that `dtype` holds.
float rounded(float value, Dtype dtype) {
  float narrow = 0;
  convert(&value, Dtype::f32, &narrow, dtype, 1);
  convert(&narrow, dtype, &value, Dtype::f32, 1);
  return value;
}

// Pinned memory belongs to the process: any device may read it.
std::mutex pinned_mutex;
struct PinnedBlock {
  std::weak_ptr<std::byte> memory;
  int64_t bytes;
};
std::map<const std::byte*, PinnedBlock> pinned_blocks;

// Packs go last to first, since a kernel may not depend on their order.
template <class K>
void run_row(const K& kernel, HostMemory& memory, int64_t row) {
  const auto each_pack = [&](const auto& visit) {
    for (int64_t pack = kernel.grid.packs(); pack-- > 0;) visit(kernel.grid.cell(row, pack));
  };
  if constexpr (Reduction<K>) {
    typename K::Total total;
    each_pack([&](Cell cell) { total = merge(total, kernel.fold(memory, cell)); });
    if constexpr (Rewrites<K, HostMemory>) {
      const auto finished = kernel.finish(memory, row, total);
      each_pack([&](Cell cell) { kernel.rewrite(memory, cell, finished); });
    } else {
      kernel.finish(memory, row, total);
    }
  } else {
    each_pack([&](Cell cell) { kernel.apply(memory, cell); });
  }
}

// The rules of cublasGemmEx and cublasGemmStridedBatchedEx.
void check_gemm(const Gemm& g) {
  require(g.m > 0 && g.n > 0 && g.k > 0 && g.batch > 0, "an empty product");
  require(g.c_dtype == g.dtype || g.c_dtype == Dtype::f32, "an output type that cuBLAS lacks");
  require(g.a.leading >= (g.transpose_a ? g.k : g.m) &&
              g.b.leading >= (g.transpose_b ? g.n : g.k) && g.c.leading >= g.m,
          "a leading dimension shorter than a column");
  const int64_t step = g.c.batch_stride;
  const bool interleaved = step >= g.m && (g.batch - 1) * step + g.m <= g.c.leading;
  require(g.batch == 1 || interleaved || step >= g.n * g.c.leading, "outputs that overlap");
}

// The rules of cuDNN's frontend, in sdpa_support_surface.h, for every release from 9.3 on.
void check_fused(const FusedProblem& problem, const FusedOperands& operands) {
  const auto& [batch, heads, queries, head_dim] = problem.queries.sizes;
  const auto& [kv_batch, kv_heads, keys, kv_dim] = problem.keys.sizes;
  if (problem.dtype == Dtype::f32 || head_dim % 8 != 0 || problem.values.sizes[3] % 8 != 0) {
    throw std::runtime_error("cuDNN does not support this dtype or head width");
  }
  require(batch == 1 && kv_batch == 1 && head_dim == kv_dim && heads % kv_heads == 0,
          "queries and keys that do not match");
  require(queries > 1 && (problem.causal ? queries <= keys && problem.left_bound >= 0
                                         : !problem.bottom_right && problem.left_bound == 0),
          "a mask that cuDNN lacks");
  if (!problem.causal) HostMemory::check_alignment(operands.log_sums, 16);
  require(!problem.bottom_right || (queries % 64 == 0 && keys % 64 == 0 && queries < keys),
          "a bottom-right mask that cuDNN lacks");
  for (const FusedLayout& layout : {problem.queries, problem.keys, problem.values, problem.out}) {
    require(layout.strides[3] == 1 && layout.strides[2] % 8 == 0 && layout.strides[1] % 8 == 0,
            "strides that cuDNN lacks");
  }
  for (const std::byte* data : {operands.queries, operands.keys, operands.values, operands.out}) {
    HostMemory::check_alignment(data, 16);
  }
}

}  // namespace

Buffer HostDevice::allocate(int64_t bytes) {
  if (bytes > free_bytes()) throw std::runtime_error("out of memory");
  trace += 'a';
  return memory_.allocate(bytes);
}

Buffer HostDevice::allocate_pinned(int64_t bytes) {
  trace += 'a';
  pinned_bytes_ += bytes;
  const std::shared_ptr<std::byte> memory = reserve_address_space(bytes, false);
  const std::lock_guard lock(pinned_mutex);
  pinned_blocks[memory.get()] = {memory, bytes};
  return {memory.get(), [memory](std::byte*) {
            const std::lock_guard freeing(pinned_mutex);
            pinned_blocks.erase(memory.get());
          }};
}

void HostDevice::upload(const std::byte* from, std::byte* to, int64_t bytes) {
  trace += 'u';
  if (skip_uploads) {
    memory_.reach(to, bytes, Queue::compute);
  } else {
    memory_.write(to, from, bytes);
  }
}

void HostDevice::download(const std::byte* from, std::byte* to, int64_t bytes) {
  trace += 'd';
  memory_.read(from, to, bytes);
}

void HostDevice::prefetch(const std::byte* pinned, std::byte* to, int64_t bytes) {
  trace += 'p';
  const std::lock_guard lock(pinned_mutex);
  const auto block = pinned_blocks.find(pinned);
  require(block != pinned_blocks.end() && bytes <= block->second.bytes,
          "a prefetch from pageable memory");
  memory_.write(to, pinned, bytes, Queue::copy);
  check_copies();
  copying_.emplace_back(block->second.memory, std::vector(pinned, pinned + bytes));
}

void HostDevice::mark_time() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  marks_.push_back(std::chrono::duration<double>(now).count());
}

std::vector<double> HostDevice::take_times() {
  for (size_t i = marks_.size(); i-- > 0;) marks_[i] -= marks_.front();
  return std::exchange(marks_, {});
}

void HostDevice::finish_copies() {
  check_copies();
  copying_.clear();
}

void HostDevice::check_copies() const {
  for (const auto& [source, held] : copying_) {
    const std::shared_ptr<std::byte> pinned = source.lock();
    require(!pinned || std::equal(held.begin(), held.end(), pinned.get()),
            "pinned memory changed under a prefetch");
  }
}

void HostDevice::zero(std::byte* data, int64_t bytes) {
  trace += 'k';
  memory_.write(data, std::vector<std::byte>(bytes).data(), bytes);
}

void HostDevice::copy(const std::byte* from, std::byte* to, int64_t bytes) {
  trace += 'k';
  require(from + bytes <= to || to + bytes <= from, "a copy onto itself");
  std::vector<std::byte> moved(bytes);
  memory_.read(from, moved.data(), bytes);
  memory_.write(to, moved.data(), bytes);
}

void HostDevice::launch(const Kernel& kernel) {
  trace += 'k';
  std::visit(
      [this](const auto& which) {
        const Grid& grid = which.grid;
        require(grid.rows > 0 && grid.cols > 0, "an empty grid");
        for (int64_t row = grid.rows; row-- > first_of(grid.rows);) run_row(which, memory_, row);
      },
      kernel);
}

void HostDevice::gemm(const Gemm& g) {
  trace += 'k';
  check_gemm(g);
  std::vector<float> a(g.m * g.k);
  std::vector<float> b(g.k);
  std::vector<float> transposed_b(g.transpose_b ? g.k * g.n : 0);
  std::vector<float> c(g.m);
  const int64_t a_rows = g.transpose_a ? g.k : g.m;
  for (int64_t entry = 0; entry < g.batch; ++entry) {
    const auto column = [entry](const Operand& matrix, Dtype dtype, int64_t index) {
      const int64_t offset = entry * matrix.batch_stride + index * matrix.leading;
      return const_cast<std::byte*>(matrix.data) + offset * size_of(dtype);
    };
    for (int64_t j = 0; j < std::ssize(a) / a_rows; ++j) {
      memory_.read_floats(column(g.a, g.dtype, j), g.dtype, &a[j * a_rows], a_rows);
    }
    for (int64_t l = 0; g.transpose_b && l < g.k; ++l) {
      memory_.read_floats(column(g.b, g.dtype, l), g.dtype, &transposed_b[l * g.n], g.n);
    }
    for (int64_t j = first_of(g.n); j < g.n; ++j) {
      if (!g.transpose_b) memory_.read_floats(column(g.b, g.dtype, j), g.dtype, b.data(), g.k);
      for (int64_t l = 0; g.transpose_b && l < g.k; ++l) b[l] = transposed_b[l * g.n + j];
      memory_.read_floats(column(g.c, g.c_dtype, j), g.c_dtype, c.data(), g.m);
      for (int64_t i = 0; i < g.m; ++i) {
        float sum = 0;
        for (int64_t l = 0; l < g.k; ++l)
          sum += a[g.transpose_a ? i * g.k + l : l * g.m + i] * b[l];
        c[i] = g.alpha * sum + (g.beta == 0 ? 0 : g.beta * c[i]);
      }
      memory_.write_floats(column(g.c, g.c_dtype, j), g.c_dtype, c.data(), g.m);
    }
  }
}

void HostDevice::fused_attention(const FusedProblem& problem, const FusedOperands& operands) {
  trace += 'k';
  check_fused(problem, operands);
  fused_problems.push_back(problem);
  const Dtype dtype = problem.dtype;
  const int64_t heads = problem.queries.sizes[1];
  const int64_t query_count = problem.queries.sizes[2];
  const int64_t key_count = problem.keys.sizes[2];
  const int64_t dim = problem.keys.sizes[3];
  const int64_t width = problem.values.sizes[3];
  const auto row = [dtype](std::byte* data, const FusedLayout& layout, int64_t head, int64_t at) {
    return data + (head * layout.strides[1] + at * layout.strides[2]) * size_of(dtype);
  };

  std::vector<float> keys(key_count * dim);
  std::vector<float> values(key_count * width);
  std::vector<float> query(dim);
  std::vector<float> scores(key_count);
  for (int64_t head = 0; head < heads; ++head) {
    const int64_t kv_head = head / (heads / problem.keys.sizes[1]);
    for (int64_t k = 0; k < key_count; ++k) {
      memory_.read_floats(row(operands.keys, problem.keys, kv_head, k), dtype, &keys[k * dim], dim);
      memory_.read_floats(row(operands.values, problem.values, kv_head, k), dtype,
                          &values[k * width], width);
    }
    for (int64_t q = 0; q < query_count; ++q) {
      memory_.read_floats(row(operands.queries, problem.queries, head, q), dtype, query.data(),
                          dim);
      const int64_t diagonal = q + (problem.bottom_right ? key_count - query_count : 0);
      for (int64_t k = 0; k < key_count; ++k) {
        const bool seen =
            !problem.causal ||
            (k <= diagonal && (problem.left_bound == 0 || k > diagonal - problem.left_bound));
        scores[k] =
            problem.scale * std::inner_product(query.begin(), query.end(), &keys[k * dim], 0.0F) +
            (seen ? 0 : -INFINITY);
      }
      // As in a fused kernel, a masked value is still multiplied by its weight of zero.
      const float max = std::ranges::max(scores);
      float sum = 0;
      std::vector<float> out(width);
      for (int64_t k = 0; k < key_count; ++k) {
        const float weight = std::exp(scores[k] - max);
        const float narrow = rounded(weight, dtype);
        sum += weight;
        for (int64_t i = 0; i < width; ++i) out[i] += narrow * values[k * width + i];
      }
      for (float& value : out) value /= sum;
      if (!problem.causal)
        memory_.put(operands.log_sums + head * query_count + q, max + std::log(sum));
      memory_.write_floats(row(operands.out, problem.out, head, q), dtype, out.data(), width);
    }
  }
}

}  // namespace ropesearch::cuda
