// Every way that an operation can run, as a parameter of the tests.
#pragma once

#include <gtest/gtest.h>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/staging.h"
#include "tests/kernels/host_device.h"
#include "tests/kernels/reference.h"

namespace ropesearch {

// Small, so that small tests span several.
inline constexpr cuda::Tiles kSmallTiles{
    .queries = 64, .keys = 128, .vocabulary = 192, .expanded = 8192};

struct Target {
  enum Kind { cpu, host_device, gpu };

  std::string name;  // Starts with "cpu_", "host_" or "gpu_".
  Kind kind;
  Dtype dtype;
  bool fused = false;
  int64_t highway_target = 0;                   // Zero means the best.
  const cpu::ProductTasks* products = nullptr;  // Null means the best for the dtype.
};

std::vector<Target> all_targets();
// Those of the CUDA backend, on the host device and on a GPU.
std::vector<Target> cuda_targets();
std::vector<Target> gpu_targets();
std::string target_name(const testing::TestParamInfo<Target>& info);

// Fails unless every |found - expected| <= tolerance * (|expected| + the expected values' RMS).
testing::AssertionResult all_close(const std::vector<float>& found,
                                   const std::vector<float>& expected, double tolerance);

// Skips the test where the machine lacks the target.
class TargetTest : public testing::TestWithParam<Target> {
 protected:
  using Table = reference::Table;

  void SetUp() override;
  void TearDown() override;

  std::unique_ptr<Backend> make_backend(const cuda::Tiles& tiles = kSmallTiles) const;
  // For a result that passed through the target's dtype a few times.
  double tolerance() const;

  Table random(int64_t rows, int64_t cols, float scale = 1) {
    return reference::random_table(random_, rows, cols, scale);
  }
  std::vector<Token> random_tokens(int64_t count, int64_t vocabulary);
  // Each is a multiple of a key on or beside an edge of the mask or of a tile, so that a key too
  // many or too few changes the result outright. They belong to the last rows of `keys`.
  Table aimed_queries(const AttentionShape& shape, const Table& keys, int64_t rows);

  Weight weight(const Table& table) { return stage_->weight(table.values, table.cols); }
  Matrix operand(const Table& table) { return stage_->operand(table.values, table.cols); }
  Matrix floats(const Table& table) { return stage_->matrix(table.values, table.cols, Dtype::f32); }
  testing::AssertionResult holds(Matrix found, const Table& expected, double allowed) {
    return all_close(backend_->read(found), expected.values, allowed);
  }
  testing::AssertionResult holds(Matrix found, const Table& expected) {
    return holds(found, expected, tolerance());
  }

  static constexpr double kFp32Tolerance = 2e-5;

  std::mt19937 random_{7};
  std::shared_ptr<cuda::Device> device_;  // Null on the CPU.
  cuda::HostDevice* host_device_ = nullptr;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Staging> stage_;
};

}  // namespace ropesearch
