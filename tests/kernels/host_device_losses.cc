// usage: host_device_losses MODEL DTYPE ID...
// Prints each token's loss from the CUDA backend on the host device, for tests/oracle. Attention
// is fused unless the dtype is fp32 or the scores have a cap.
#include <fmt/ranges.h>

#include "eval/pass/forward.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/kernels/host_device.h"

int main(int count, char** arguments) try {
  using namespace ropesearch;
  if (count < 5)
    throw std::invalid_argument("expected a model folder, a dtype and at least two ids");
  const Model model = load_model(arguments[1]);
  std::vector<Token> tokens(count - 3);
  for (int i = 3; i < count; ++i) tokens[i - 3] = std::stoi(arguments[i]);
  const Dtype dtype = parse_dtype(arguments[2]).value();
  const cuda::Tiles tiles{.queries = 64, .keys = 128, .vocabulary = 192};
  const bool fused = dtype != Dtype::f32 && model.config.attention.cap == 0;
  auto backend = cuda::make_backend(std::make_shared<cuda::HostDevice>(), {dtype, fused, tiles});
  MemoryPlan plan = plan_memory(model, *backend, std::ssize(tokens), INT32_MAX);
  plan.shape.chunk_rows = std::min(plan.shape.chunk_rows, 2 * kBlockRows);
  plan.resident_layers = 1;
  Evaluator evaluator(model, std::move(backend), plan);
  fmt::print(
      "[{}]\n",
      fmt::join(evaluator.losses(tokens, model.config.rope.scaling(std::ssize(tokens))), ","));
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
