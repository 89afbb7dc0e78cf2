#include "kernels/devices/devices.h"

#include <fmt/ranges.h>
#include <hwy/targets.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/device.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

// The GPUs that `--device` lists. It lists none where it means all, or the CPU.
std::vector<int> listed_gpus(const std::string& device) {
  if (device == "auto" || device == "cpu" || device == "cuda") return {};
  constexpr std::string_view kPrefix = "cuda:";
  std::vector<int> indices;
  const char* end = device.data() + device.size();
  for (const char* at = device.starts_with(kPrefix) ? &device[kPrefix.size()] : end; at != end;) {
    int index = -1;
    const char* after = std::from_chars(at, end, index).ptr;
    if (index < 0 || (after != end && *after != ',')) break;
    if (std::count(indices.begin(), indices.end(), index) > 0) {
      throw InputError("--device {} names GPU {} twice; name each once", device, index);
    }
    indices.push_back(index);
    if (after == end) return indices;
    at = after + 1;
  }
  throw InputError("--device is '{}'; expected auto, cpu, cuda, or a list such as cuda:0,1",
                   device);
}

struct OpenGpu {
  int index;
  std::shared_ptr<cuda::Device> device;
};

std::vector<OpenGpu> requested_gpus(const DeviceRequest& request) {
  std::vector<int> indices = listed_gpus(request.device);
  if (request.attention != "auto" && request.attention != "fused" && request.attention != "tiled") {
    throw InputError("--attention is '{}'; expected auto, fused or tiled", request.attention);
  }
  if (request.device == "cpu") return {};
  const cuda::Gpus visible = request.find();
  if (visible.count == 0) {
    if (request.device == "auto") return {};
    throw InputError("--device {} needs a GPU, but {}; pass --device cpu", request.device,
                     visible.why_none);
  }
  if (request.attention == "fused" && request.dtype == Dtype::f32) {
    throw InputError("--attention fused needs --dtype bf16 or fp16, not fp32; use tiled");
  }
  if (indices.empty()) {
    indices.resize(visible.count);
    std::iota(indices.begin(), indices.end(), 0);
  }

  const int ways = std::min(request.shares, static_cast<int>(indices.size()));
  std::vector<OpenGpu> gpus;
  for (size_t turn = request.share % ways; turn < indices.size(); turn += ways) {
    const int index = indices[turn];
    if (index >= visible.count) {
      throw InputError(
          "--device names GPU {}, but the visible ones are numbered 0 to {}; the numbers count "
          "within CUDA_VISIBLE_DEVICES",
          index, visible.count - 1);
    }
    try {
      gpus.push_back({index, visible.open(index)});
    } catch (const std::runtime_error& error) {
      throw InputError(
          "GPU {} is present but cannot be used: {}. To run without it, pass --device cpu", index,
          error.what());
    }
  }
  return gpus;
}

// Kinds round differently, so a score would depend on which GPU was free.
void require_one_kind(const std::vector<OpenGpu>& gpus) {
  const std::string kind = gpus.front().device->name();
  const auto is_same = [&](const OpenGpu& gpu) { return gpu.device->name() == kind; };
  const auto other = std::ranges::find_if_not(gpus, is_same);
  if (other == gpus.end()) return;
  std::vector<int> same;
  for (const OpenGpu& gpu : gpus) {
    if (is_same(gpu)) same.push_back(gpu.index);
  }
  throw InputError(
      "GPU {} is {} and GPU {} is {}, whose scores would not compare; take one kind, as with "
      "--device cuda:{}",
      same.front(), kind, other->index, other->device->name(), fmt::join(same, ","));
}

Dtype gpu_dtype(const DeviceRequest& request) { return request.dtype.value_or(Dtype::bf16); }

bool may_fuse(const DeviceRequest& request) {
  return request.attention != "tiled" && gpu_dtype(request) != Dtype::f32;
}

DeviceCheck check(std::string device, Backend& backend, const AttentionShape& shape,
                  const std::vector<OperationOutput>& expected) {
  DeviceCheck result{std::move(device), backend.dtype(), backend.attention_path()};
  try {
    result.agreements = compare(run_operations(backend, shape), expected, backend.dtype());
  } catch (const std::runtime_error& error) {
    result.fault = error.what();
  }
  const auto failed = std::ranges::find_if_not(result.agreements, &Agreement::passed);
  if (failed != result.agreements.end()) {
    result.fault = fmt::format("{} differs from the CPU by {:.2g}, and {:.2g} is allowed",
                               failed->operation, failed->error, failed->tolerance);
  }
  return result;
}

DeviceCheck check(const OpenGpu& gpu, const cuda::Settings& settings, const AttentionShape& shape,
                  const std::vector<OperationOutput>& expected) {
  return check(fmt::format("GPU {} ({})", gpu.index, gpu.device->name()),
               *cuda::make_backend(gpu.device, settings), shape, expected);
}

// What is wrong with the first GPU that fails the start-up check, if one does.
std::optional<std::string> first_fault(const std::vector<OpenGpu>& gpus,
                                       const cuda::Settings& settings, const AttentionShape& shape,
                                       const std::vector<OperationOutput>& expected) {
  for (const OpenGpu& gpu : gpus) {
    const DeviceCheck result = check(gpu, settings, shape, expected);
    if (result.fault) return fmt::format("on {}, {}", result.device, *result.fault);
  }
  return std::nullopt;
}

// All the GPUs take one path, so that a score does not depend on which of them computed it.
cuda::Settings checked_settings(const std::vector<OpenGpu>& gpus, const DeviceRequest& request,
                                const AttentionShape& shape, const Notify& notify) {
  cuda::Settings settings{.dtype = gpu_dtype(request)};
  const auto expected = run_operations(*make_cpu_backend(), shape);
  if (may_fuse(request)) {
    const auto fault = first_fault(gpus, settings, shape, expected);
    if (!fault) return settings;
    if (request.attention == "fused") {
      throw InputError("fused attention failed its start-up check: {}; pass --attention tiled",
                       *fault);
    }
    notify(
        fmt::format("Using tiled attention, which is slower. Fused attention failed: {}", *fault));
  }
  settings.fused = false;
  if (const auto fault = first_fault(gpus, settings, shape, expected)) {
    throw InputError(
        "the start-up check failed in {}: {}; try another --dtype (bf16 needs an Ampere or later "
        "GPU), leave that GPU out of --device, or pass --device cpu",
        name_of(settings.dtype), *fault);
  }
  return settings;
}

// The kernels of Highway's baseline target, which every CPU of this architecture runs.
std::unique_ptr<Backend> make_baseline_backend() {
  hwy::DisableTargets(~int64_t{HWY_STATIC_TARGET});
  auto backend = make_cpu_backend();
  hwy::DisableTargets(0);
  return backend;
}

}  // namespace

std::vector<std::unique_ptr<Backend>> open_gpus(const DeviceRequest& request,
                                                const AttentionShape& shape, const Notify& notify) {
  const std::vector<OpenGpu> gpus = requested_gpus(request);
  if (gpus.empty()) return {};
  require_one_kind(gpus);
  const cuda::Settings settings = checked_settings(gpus, request, shape, notify);
  std::vector<std::unique_ptr<Backend>> backends;
  backends.reserve(gpus.size());
  for (const OpenGpu& gpu : gpus) backends.push_back(cuda::make_backend(gpu.device, settings));
  return backends;
}

std::vector<DeviceCheck> check_devices(const DeviceRequest& request, const AttentionShape& shape) {
  const std::vector<OpenGpu> gpus = requested_gpus(request);
  if (gpus.empty()) {
    const auto cpu = make_cpu_backend(request.dtype.value_or(Dtype::f32));
    return {check(cpu->name(), *cpu, shape, run_operations(*make_baseline_backend(), shape))};
  }
  const auto expected = run_operations(*make_cpu_backend(), shape);
  std::vector<DeviceCheck> checks;
  for (const OpenGpu& gpu : gpus) {
    for (const bool fused : {true, false}) {
      if (fused ? !may_fuse(request) : request.attention == "fused") continue;
      checks.push_back(check(gpu, {gpu_dtype(request), fused}, shape, expected));
    }
  }
  return checks;
}

}  // namespace ropesearch
