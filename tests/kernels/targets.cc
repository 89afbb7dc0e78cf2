#include "tests/kernels/targets.h"

#include <hwy/targets.h>

#include <algorithm>

#include "kernels/cuda/driver.h"
#include "tests/kernels/software_amx.h"

namespace ropesearch {
namespace {

void add_cuda_targets(std::vector<Target>& targets, Target::Kind kind, const std::string& prefix) {
  for (const Dtype dtype : {Dtype::f32, Dtype::bf16, Dtype::f16}) {
    const std::string name = prefix + std::string(name_of(dtype));
    targets.push_back({name + "_tiled", kind, dtype, false});
    if (dtype != Dtype::f32) targets.push_back({name + "_fused", kind, dtype, true});
  }
}

}  // namespace

std::vector<Target> gpu_targets() {
  std::vector<Target> targets;
  add_cuda_targets(targets, Target::gpu, "gpu_");
  return targets;
}

std::vector<Target> cuda_targets() {
  std::vector<Target> targets = gpu_targets();
  add_cuda_targets(targets, Target::host_device, "host_");
  return targets;
}

std::vector<Target> all_targets() {
  std::vector<Target> targets = cuda_targets();
  for (const int64_t highway : hwy::SupportedAndGeneratedTargets()) {
    targets.push_back(
        {std::string("cpu_") + hwy::TargetName(highway), Target::cpu, Dtype::f32, false, highway});
  }
  targets.push_back({"cpu_bf16", Target::cpu, Dtype::bf16});
  if (cpu_has_bf16() && make_cpu_backend(Dtype::bf16)->attention_path() == "AMX")
    targets.push_back({"cpu_bf16_vectors", Target::cpu, Dtype::bf16, false, 0, &cpu::tasks().bf16});
  targets.push_back({"cpu_bf16_software_amx", Target::cpu, Dtype::bf16, false, 0, &software_amx()});
  return targets;
}

std::string target_name(const testing::TestParamInfo<Target>& info) { return info.param.name; }

testing::AssertionResult all_close(const std::vector<float>& found,
                                   const std::vector<float>& expected, double tolerance) {
  if (found.size() != expected.size() || found.empty()) {
    return testing::AssertionFailure() << found.size() << " values for " << expected.size();
  }
  double squares = 0;
  for (const double value : expected) squares += value * value;
  const double rms = std::sqrt(squares / static_cast<double>(expected.size()));
  for (size_t i = 0; i < found.size(); ++i) {
    const double allowed = tolerance * (std::abs(expected[i]) + rms);
    if (std::abs(found[i] - expected[i]) <= allowed) continue;
    return testing::AssertionFailure() << "value " << i << " is " << found[i] << ", expected "
                                       << expected[i] << " within " << allowed;
  }
  return testing::AssertionSuccess();
}

void TargetTest::SetUp() {
  const Target& target = GetParam();
  if (target.kind == Target::gpu) {
    const cuda::Gpus gpus = cuda::find_gpus();
    if (gpus.count == 0) GTEST_SKIP() << gpus.why_none;
    // Shared by the tests of a process, as are its cuDNN plans, which take a second each.
    static std::shared_ptr<cuda::Device>& gpu = *new std::shared_ptr(gpus.open(0));
    device_ = gpu;
  } else if (target.kind == Target::host_device) {
    const auto host = std::make_shared<cuda::HostDevice>();
    host_device_ = host.get();
    device_ = host;
  } else if (target.dtype == Dtype::bf16 && target.products == nullptr && !cpu_has_bf16()) {
    GTEST_SKIP() << "this CPU lacks AVX512_BF16";
  }
  hwy::SetSupportedTargetsForTest(target.highway_target);
  backend_ = make_backend();
  stage_ = std::make_unique<Staging>(*backend_);
}

void TargetTest::TearDown() { hwy::SetSupportedTargetsForTest(0); }

std::unique_ptr<Backend> TargetTest::make_backend(const cuda::Tiles& tiles) const {
  const Target& target = GetParam();
  if (target.products != nullptr) return make_cpu_backend(target.dtype, *target.products, "tiled");
  if (target.kind == Target::cpu) return make_cpu_backend(target.dtype);
  return cuda::make_backend(device_, {target.dtype, target.fused, tiles});
}

double TargetTest::tolerance() const {
  // One rounding is at most 2^-8 in bf16 and 2^-11 in fp16.
  const Dtype dtype = GetParam().dtype;
  return dtype == Dtype::bf16 ? 0x4p-8 : dtype == Dtype::f16 ? 0x4p-11 : kFp32Tolerance;
}

std::vector<Token> TargetTest::random_tokens(int64_t count, int64_t vocabulary) {
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random_() % vocabulary);
  tokens.front() = 0;
  tokens.back() = static_cast<Token>(vocabulary - 1);
  return tokens;
}

reference::Table TargetTest::aimed_queries(const AttentionShape& shape, const Table& keys,
                                           int64_t rows) {
  const int64_t dim = shape.head_dim;
  Table queries(rows, shape.heads * dim);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t at = keys.rows - rows + row;
    const int64_t tile = at / kBlockRows * kBlockRows;
    const std::array<int64_t, 7> edges{
        at, at + 1, at - shape.window, at - shape.window + 1, tile - 1, tile, 0};
    for (int64_t head = 0; head < shape.heads; ++head) {
      const int64_t key = std::clamp<int64_t>(edges[random_() % edges.size()], 0, keys.rows - 1);
      const int64_t kv_head = head * shape.kv_heads / shape.heads;
      for (int64_t i = 0; i < dim; ++i) {
        queries(row, head * dim + i) = 2 * static_cast<float>(keys(key, kv_head * dim + i));
      }
    }
  }
  return queries;
}

}  // namespace ropesearch
