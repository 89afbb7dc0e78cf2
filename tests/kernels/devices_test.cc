// Which GPUs a process takes.
#include "kernels/devices/devices.h"

#include "tests/kernels/host_device.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

using testing::ElementsAre;

std::vector<int> opened(int visible, const DeviceRequest& request) {
  std::vector<int> indices;
  const auto open = [&](int index) {
    indices.push_back(index);
    return std::make_shared<cuda::HostDevice>();
  };
  open_gpus(
      request, {1, 1, 8, 0, 1}, [](const std::string&) {},
      [&] { return cuda::Gpus{.count = visible, .open = open}; });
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

}  // namespace
}  // namespace ropesearch
