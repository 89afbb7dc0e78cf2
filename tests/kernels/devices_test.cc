// Which GPUs a process takes.
#include "kernels/devices/devices.h"

#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/profiled_device.h"
#include "kernels/profile.h"
#include "kernels/staging.h"
#include "tests/kernels/host_device.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

using testing::ElementsAre;

// GPUs from number `first_newer` on are of another kind.
std::vector<int> opened(int visible, DeviceRequest request, int first_newer = 99) {
  std::vector<int> indices;
  const auto open = [&](int index) {
    indices.push_back(index);
    auto device = std::make_shared<cuda::HostDevice>();
    device->kind = index < first_newer ? "A100" : "H100";
    return device;
  };
  request.find = [&] { return cuda::Gpus{.count = visible, .open = open}; };
  open_gpus(request, {1, 1, 8, 0, 1}, [](const std::string&) {});
  return indices;
}

TEST(Devices, AProcessTakesAllOrThoseListed) {
  EXPECT_THAT(opened(3, {}), ElementsAre(0, 1, 2));
  EXPECT_THAT(opened(3, {"cuda:2,0"}), ElementsAre(2, 0));
  EXPECT_THAT([] { opened(3, {"cuda:3"}); }, Refuses("numbered 0 to 2"));
}

TEST(Devices, RanksThatSeeTheSameGpusDivideThem) {
  EXPECT_THAT(opened(4, {.share = 1, .shares = 2}), ElementsAre(1, 3));
  EXPECT_THAT(opened(2, {.share = 2, .shares = 3}), ElementsAre(0));
}

TEST(Devices, TwoKindsOfGpuAreRefused) {
  EXPECT_THAT([] { opened(3, {}, 2); }, Refuses("GPU 0 is A100 and GPU 2 is H100"));
  EXPECT_THAT([] { opened(3, {}, 2); }, Refuses("--device cuda:0,1"));
  EXPECT_THAT(opened(3, {"cuda:0,1"}, 2), ElementsAre(0, 1));
}

TEST(Devices, AProfileHasTheKernelsThatRanWhileItLived) {
  const auto open = [](int) { return std::make_shared<cuda::HostDevice>(); };
  const auto backend = cuda::make_backend(cuda::profiled({.count = 1, .open = open}).open(0), {});
  Staging stage(*backend);
  const Matrix x = stage.operand(std::vector<float>(8, 1), 8);
  backend->scale(2, x);
  Profile profile;
  backend->scale(3, x);
  backend->scale(4, x);
  EXPECT_THAT(backend->read(x), testing::Each(24));
  EXPECT_EQ(profile.kernels.size(), 2U);
  EXPECT_EQ(profile.kernels["Scale"].calls, 2);
  EXPECT_EQ(profile.kernels["download"].calls, 1);
}

}  // namespace
}  // namespace ropesearch
