#include "kernels/cuda/nvidia/cudnn_attention.h"

#include <cudnn_frontend.h>

#include <cstdio>
#include <map>
#include <stdexcept>

#include "kernels/cuda/cudnn_releases.h"

namespace ropesearch::cuda {
namespace {

namespace fe = cudnn_frontend;

// A pass needs one plan a chunk: 125 at 2M tokens on an H100.
constexpr size_t kMaxPlans = 4096;

enum Uid : int64_t { kQueries = 1, kKeys, kValues, kOut, kLogSums };

// The frontend drops the reason where a kernel does not compile or load.
std::string last_reason() {
  char reason[1024] = {};
  cudnnGetLastErrorString(reason, sizeof reason);
  return reason[0] == 0 ? "" : std::string(" (cuDNN's last error: ") + reason + ")";
}

void check(cudnnStatus_t status, const std::string& call) {
  if (status != CUDNN_STATUS_SUCCESS) {
    throw std::runtime_error(call + " failed: " + cudnnGetErrorString(status) + last_reason());
  }
}

void check(fe::error_t status, const char* step) {
  if (status.is_bad()) {
    throw std::runtime_error("cuDNN " + std::to_string(cudnnGetVersion()) + " could not " + step +
                             ": " + status.get_message() + last_reason());
  }
}

void destroy(cudnnHandle_t handle) {
  if (const cudnnStatus_t status = cudnnDestroy(handle); status != CUDNN_STATUS_SUCCESS) {
    std::fprintf(stderr, "cudnnDestroy: %s\n", cudnnGetErrorString(status));
  }
}

fe::graph::Tensor_attributes& describe(fe::graph::Tensor_attributes& tensor, Uid uid,
                                       const FusedLayout& layout) {
  return tensor.set_uid(uid)
      .set_dim({layout.sizes.begin(), layout.sizes.end()})
      .set_stride({layout.strides.begin(), layout.strides.end()});
}

class Plans final : public CudnnAttention {
 public:
  Plans(cudaStream_t stream, std::byte* workspace, int64_t workspace_bytes)
      : stream_(stream), workspace_(workspace), workspace_bytes_(workspace_bytes) {
    require_sound_cudnn(cudnnGetVersion());
    cudnnHandle_t handle = nullptr;
    check(cudnnCreate(&handle), "cudnnCreate");
    handle_.reset(handle);
    check(cudnnSetStream(handle, stream), "cudnnSetStream");
  }

  void run(const FusedProblem& problem, const FusedOperands& operands) override {
    auto plan = plans_.find(problem);
    if (plan == plans_.end()) {
      if (plans_.size() == kMaxPlans) forget();
      plan = plans_.emplace(problem, build(problem)).first;
    }
    std::unordered_map<int64_t, void*> pointers{{kQueries, operands.queries},
                                                {kKeys, operands.keys},
                                                {kValues, operands.values},
                                                {kOut, operands.out}};
    if (!problem.causal) pointers[kLogSums] = operands.log_sums;
    check(plan->second->execute(handle_.get(), pointers, workspace_), "run attention");
  }

 private:
  // A plan owns its compiled kernel, which may still be running.
  void forget() {
    if (const cudaError_t status = cudaStreamSynchronize(stream_); status != cudaSuccess) {
      throw std::runtime_error(std::string("cudaStreamSynchronize failed: ") +
                               cudaGetErrorString(status));
    }
    plans_.clear();
  }

  std::unique_ptr<fe::graph::Graph> build(const FusedProblem& problem) const {
    if (problem.dtype == Dtype::f32) throw std::runtime_error("cuDNN has no fp32 attention");
    auto graph = std::make_unique<fe::graph::Graph>();
    graph
        ->set_io_data_type(problem.dtype == Dtype::bf16 ? fe::DataType_t::BFLOAT16
                                                        : fe::DataType_t::HALF)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    const auto input = [&](const char* name, Uid uid, const FusedLayout& layout) {
      fe::graph::Tensor_attributes tensor;
      return graph->tensor(describe(tensor, uid, layout).set_name(name));
    };

    fe::graph::SDPA_attributes attention;
    attention.set_name("attention")
        .set_generate_stats(!problem.causal)
        .set_attn_scale(problem.scale);
    // The one that causal calls get anyway. Without a mask the frontend would choose another.
    attention.set_implementation(fe::AttentionImplementation_t::COMPOSITE);
    if (problem.causal) {
      attention
          .set_diagonal_alignment(problem.bottom_right ? fe::DiagonalAlignment_t::BOTTOM_RIGHT
                                                       : fe::DiagonalAlignment_t::TOP_LEFT)
          .set_diagonal_band_right_bound(0);
    }
    if (problem.left_bound > 0) {
      attention.set_diagonal_band_left_bound(static_cast<int>(problem.left_bound));
    }
    const auto [out, log_sums] =
        graph->sdpa(input("queries", kQueries, problem.queries), input("keys", kKeys, problem.keys),
                    input("values", kValues, problem.values), attention);
    describe(*out, kOut, problem.out).set_output(true);
    if (!problem.causal) {
      const int64_t heads = problem.queries.sizes[1];
      const int64_t rows = problem.queries.sizes[2];
      describe(*log_sums, kLogSums, {{1, heads, rows, 1}, {heads * rows, rows, 1, 1}})
          .set_output(true)
          .set_data_type(fe::DataType_t::FLOAT);
    }

    // Chosen by heuristic and not by timing, so that every run takes the same kernel.
    check(graph->validate(), "accept this attention");
    check(graph->build_operation_graph(handle_.get()), "build the attention graph");
    check(graph->create_execution_plans({fe::HeurMode_t::A}), "find an attention engine");
    graph->deselect_numeric_notes({fe::NumericalNote_t::NONDETERMINISTIC});
    graph->deselect_workspace_greater_than(workspace_bytes_);
    check(graph->check_support(), "support this attention");
    check(graph->build_plans(), "compile attention");
    int64_t needed = 0;
    check(graph->get_workspace_size(needed), "size its workspace");
    if (needed > workspace_bytes_) {
      throw std::runtime_error("cuDNN wants a workspace of " + std::to_string(needed) +
                               " bytes, and has " + std::to_string(workspace_bytes_));
    }
    return graph;
  }

  cudaStream_t stream_;
  std::byte* workspace_;
  int64_t workspace_bytes_;
  std::unique_ptr<cudnnContext, decltype(&destroy)> handle_{nullptr, destroy};
  std::map<FusedProblem, std::unique_ptr<fe::graph::Graph>> plans_;
};

}  // namespace
}  // namespace ropesearch::cuda

ropesearch::cuda::CudnnAttention* ropesearch_open_cudnn(cudaStream_t stream, std::byte* workspace,
                                                        int64_t workspace_bytes) {
  return new ropesearch::cuda::Plans(stream, workspace, workspace_bytes);
}
