// usage: host_device_losses MODEL ID...
// Prints each token's loss from the CUDA backend on the host device, in fp32, for tests/oracle.
#include <fmt/format.h>

#include "eval/model/forward.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/kernels/host_device.h"

int main(int count, char** arguments) try {
  using namespace ropesearch;
  if (count < 4) throw std::invalid_argument("expected a model folder and at least two ids");
  const Model model = load_model(arguments[1]);
  std::vector<Token> tokens(count - 2);
  for (int i = 2; i < count; ++i) tokens[i - 2] = std::stoi(arguments[i]);
  const cuda::Tiles tiles{.queries = 64, .keys = 128, .vocabulary = 192};
  auto backend =
      cuda::make_backend(std::make_shared<cuda::HostDevice>(), {Dtype::f32, false, tiles});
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
