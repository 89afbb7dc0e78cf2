// What a node really has: memory, a cuDNN that can be trusted, and matrix units.
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/host_memory.h"
#include "kernels/cpu/matrix_units.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/cudnn_releases.h"
#include "tests/kernels/host_device.h"
#include "tests/kernels/software_amx.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

class Node : public testing::Test {
 protected:
  Node() {
    root_.write("proc/meminfo", "MemTotal: 900 kB\nMemFree: 20 kB\nMemAvailable: 800 kB\n");
  }

  TempFolder root_;
};

TEST_F(Node, PinnedMemoryAndOtherProcessesCountAgainstAJobsLimit) {
  root_.write("proc/self/cgroup", "0::/slurm/job/step\n");
  root_.write("sys/fs/cgroup/slurm/job/step/memory.max", "max\n");
  EXPECT_EQ(free_host_bytes(root_.path()), 800 * 1024);
  root_.write("sys/fs/cgroup/slurm/job/memory.max", "100000\n");
  root_.write("sys/fs/cgroup/slurm/job/memory.current", "90000\n");
  // "file" includes the pinned "shmem".
  root_.write("sys/fs/cgroup/slurm/job/memory.stat",
              "anon 10000\nfile 80000\nshmem 50000\ninactive_file 18000\nactive_file 12000\n");
  EXPECT_EQ(free_host_bytes(root_.path()), 40000);
}

TEST_F(Node, AlsoUnderTheFirstVersionOfCgroups) {
  root_.write("proc/self/cgroup", "5:cpu:/other\n4:memory:/job\n");
  root_.write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "100000\n");
  root_.write("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "90000\n");
  root_.write("sys/fs/cgroup/memory/job/memory.stat",
              "inactive_file 1\nactive_file 2\ntotal_inactive_file 18000\ntotal_active_file 500\n");
  EXPECT_EQ(free_host_bytes(root_.path()), 28500);
}

TEST_F(Node, TheFileCacheInUnifiedMemoryCanBeHad) {
  root_.write("sys/devices/system/node/node1/meminfo",
              "Node 1 MemFree: 9 kB\nNode 1 Active(file): 30 kB\nNode 1 Inactive(file): 12 kB\n");
  EXPECT_EQ(reclaimable_bytes(1, root_.path()), 42 * 1024);
  EXPECT_EQ(reclaimable_bytes(-1, root_.path()), 780 * 1024);

  const auto device = std::make_shared<cuda::HostDevice>();
  const auto backend = cuda::make_backend(device, {});
  EXPECT_EQ(backend->free_bytes(), device->capacity);
  device->shared = {.with_host = true};
  if (reclaimable_bytes(-1) == 0) GTEST_SKIP() << "this machine has no file cache";
  EXPECT_GT(backend->free_bytes(), device->capacity);
}

TEST(Cudnn, TwoReleasesAreNotUsed) {
  for (const size_t version : {91000, 91001})
    EXPECT_THROW(cuda::require_sound_cudnn(version), std::runtime_error);
  for (const size_t version : {90901, 91002, 91100})
    EXPECT_NO_THROW(cuda::require_sound_cudnn(version));
}

bool cpu_has(const std::string& flag) {
  std::ifstream info("/proc/cpuinfo");
  return std::find(std::istream_iterator<std::string>(info), {}, flag) !=
         std::istream_iterator<std::string>();
}

TEST(MatrixUnits, Bf16TakesTheBestThatLinuxReports) {
  EXPECT_EQ(make_cpu_backend()->attention_path(), "tiled");
  ASSERT_EQ(cpu_has_bf16(), cpu_has("avx512_bf16"));
  ASSERT_EQ(cpu::may_use_amx(), cpu_has("amx_bf16"));
  if (cpu_has_bf16()) {
    EXPECT_EQ(make_cpu_backend(Dtype::bf16)->attention_path(),
              cpu_has("amx_bf16") ? "AMX" : "tiled");
  } else {
    EXPECT_THAT([] { make_cpu_backend(Dtype::bf16); }, Refuses("AVX512_BF16"));
  }
}

TEST(MatrixUnits, OneThatMultipliesWronglyIsFoundOut) {
  EXPECT_TRUE(cpu::products_agree(software_amx(), cpu::tasks().f32));
  cpu::ProductTasks wrong = software_amx();
  wrong.linear = [](Matrix in, const Linear& linear, cpu::Range outputs, bool add, Matrix out) {
    --in.cols;
    software_amx().linear(in, linear, outputs, add, out);
  };
  EXPECT_FALSE(cpu::products_agree(wrong, cpu::tasks().f32));
}

}  // namespace
}  // namespace ropesearch
