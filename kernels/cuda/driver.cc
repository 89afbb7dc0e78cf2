#include "kernels/cuda/driver.h"

#include "kernels/cuda/device.h"
#include "kernels/error.h"
#include "kernels/module.h"

namespace ropesearch::cuda {
namespace {

// CUresult values, from cuda.h, which a build without nvcc lacks.
constexpr int kSuccess = 0;
constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;

std::shared_ptr<Device> open_gpu(int index) {
  decltype(ropesearch_open_gpu)* open = nullptr;
  try {
    open = load_function<decltype(ropesearch_open_gpu)>("cuda", "ropesearch_open_gpu");
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format(
        "{}. It is built where nvcc is found, and needs that CUDA version's cuBLAS on the library "
        "path",
        error.what()));
  }
  return std::shared_ptr<Device>(open(index));
}

// The second version of the call tells the instances of one partitioned GPU apart.
std::string uuids_of(void* library, int count) {
  constexpr size_t kUuidBytes = 16;
  auto* get_device = reinterpret_cast<int (*)(int*, int)>(dlsym(library, "cuDeviceGet"));
  auto* get_uuid = reinterpret_cast<int (*)(char*, int)>(dlsym(library, "cuDeviceGetUuid_v2"));
  std::string uuids(count * kUuidBytes, 0);
  // A driver that lacks it is too old to be used, and opening a GPU says so.
  for (int index = 0, device = 0; get_uuid != nullptr && index < count; ++index) {
    if (get_device(&device, index) == kSuccess) get_uuid(&uuids[index * kUuidBytes], device);
  }
  return uuids;
}

}  // namespace

Gpus find_gpus() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return {.why_none = "no NVIDIA driver is installed"};
  auto* init = reinterpret_cast<int (*)(unsigned)>(dlsym(library, "cuInit"));
  auto* get_count = reinterpret_cast<int (*)(int*)>(dlsym(library, "cuDeviceGetCount"));

  int count = 0;
  int status = init == nullptr || get_count == nullptr ? kStubLibrary : init(0);
  if (status == kStubLibrary) return {.why_none = "libcuda.so.1 is only a stub"};
  if (status == kSuccess) status = get_count(&count);
  if (status != kSuccess && status != kNoDevice) {
    throw InputError(
        "the NVIDIA driver is installed but does not start (CUDA error {}); see what nvidia-smi "
        "says, or pass --device cpu",
        status);
  }
  if (count == 0) return {.why_none = "the NVIDIA driver shows no GPU (see CUDA_VISIBLE_DEVICES)"};
  return {.count = count, .open = open_gpu, .uuids = uuids_of(library, count)};
}

}  // namespace ropesearch::cuda
