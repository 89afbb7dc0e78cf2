// Times the forward pass on one device, and compares its losses with the CPU's.
#pragma once

#include "eval/pass/workers.h"
#include "kernels/profile.h"

namespace ropesearch {

// Of the matrix products that score every token. Attention counts only the keys that a query sees.
double pass_flops(const ModelConfig& config, int64_t length);

struct Repeats {
  int64_t count = 0;
  bool profiled = false;  // One more is then timed by kernel, which may slow it.
};

struct Timing {
  std::vector<double> seconds;  // Of each repeat. Empty if there was no such work.
  std::map<std::string, Profile::Entry> kernels;
  double profiled_seconds = 0;
};

struct Benchmark {
  std::string device;
  Dtype dtype = Dtype::f32;
  std::string attention_path;
  MemoryPlan plan;
  double first_seconds = 0;  // Also builds cuDNN's plans and reads mapped weights.
  Timing timing;             // The passes after it.
  double flops = 0;
  // FLOP/s, measured: multiply-adds in fp32 registers on a CPU, one large product on a GPU.
  double peak_rate = 0;
  // The process's resident memory on a CPU. On a GPU, all that it took after the start-up check.
  int64_t peak_bytes = 0;
  std::vector<float> nll;
};

double median(std::vector<double> values);

// The most that this process has had in memory.
int64_t peak_resident_bytes();

// Throws unless each pass gives `first` again.
Timing repeat_pass(Evaluator& evaluator, const PassRequest& request, const PassResult& first,
                   Repeats repeats, const std::string& name, const Notify& notify);

// Every token's loss, under the model's own scaling.
PassRequest whole_pass(const Model& model, std::span<const Token> tokens);

// On the first device of the request. Throws if two passes give different losses.
Benchmark run_benchmark(const Model& model, const WorkerRequest& request,
                        std::span<const Token> tokens, Repeats repeats, const Notify& notify);

double mean_loss(std::span<const float> nll);

struct LossAgreement {
  double expected_loss = 0;
  double relative_difference = 0;  // Of the mean losses.
  double mean_token_difference = 0;
  double largest_token_difference = 0;
};

LossAgreement compare_losses(std::span<const float> found, std::span<const float> expected);

// The CPU backend's losses in fp32.
std::vector<float> cpu_losses(const Model& model, std::span<const Token> tokens);

}  // namespace ropesearch
