// usage: run_passes MODEL cpu|host DTYPE < REQUESTS
// Takes a JSON list of serialised PassRequests and prints their results, for tests/oracle. `host`
// is the CUDA backend on the host device, whose attention is fused unless the dtype is fp32 or the
// scores have a cap. A request with no scaling gets the model's own.
#include <iostream>

#include "eval/io/serialise.h"
#include "eval/pass/forward.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/kernels/host_device.h"

int main(int count, char** arguments) try {
  using namespace ropesearch;
  if (count != 4) throw std::invalid_argument("expected a model folder, a device and a dtype");
  const Model model = load_model(arguments[1]);
  auto requests = deserialise<std::vector<PassRequest>>(Json::parse(std::cin));
  PassLimits limits;
  for (PassRequest& request : requests) {
    limits.cover(request.input);
    if (request.scaling.factors.empty())
      request.scaling = model.config.rope.scaling(std::ssize(request.input.context.tokens));
  }
  const Dtype dtype = parse_dtype(arguments[3]).value();
  const cuda::Tiles tiles{.queries = 64, .keys = 128, .vocabulary = 192, .expanded = 2048};
  const bool fused = dtype != Dtype::f32 && model.config.attention.cap == 0;
  auto backend =
      std::string_view(arguments[2]) == "cpu"
          ? make_cpu_backend(dtype)
          : cuda::make_backend(std::make_shared<cuda::HostDevice>(), {dtype, fused, tiles});
  MemoryPlan plan = plan_memory(model, *backend, limits, INT32_MAX);
  plan.shape.chunk_rows = std::min(
      plan.shape.chunk_rows, std::max(2 * kBlockRows, round_up(limits.gradient_rows, kBlockRows)));
  plan.resident_layers = 1;
  Evaluator evaluator(model, std::move(backend), plan);
  Json results = Json::array();
  for (const PassRequest& request : requests) results.push_back(serialise(evaluator.run(request)));
  std::cout << results;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
