#include "kernels/cpu/matrix_units.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <vector>

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace ropesearch::cpu {

bool may_use_amx() {
#ifdef __x86_64__
  constexpr unsigned kBf16AndTiles = 1U << 22 | 1U << 24;
  // Linux's ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which older headers lack.
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  unsigned unused = 0;
  unsigned features = 0;
  return std::getenv("ROPESEARCH_NO_AMX") == nullptr &&
         __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
         (features & kBf16AndTiles) == kBf16AndTiles &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

bool products_agree(const ProductTasks& one, const ProductTasks& other) {
  constexpr int64_t kSide = 85;
  std::vector<float> values(kSide * kSide);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(std::sin(i * i % 1009));
  auto* data = reinterpret_cast<std::byte*>(values.data());
  const auto product = [&](const ProductTasks& tasks, bool transposed) {
    std::vector<float> out(kBlockRows * kSide);
    tasks.linear({data, Dtype::f32, kBlockRows, kSide},
                 {{data, Dtype::f32, kSide, kSide}, {}, transposed}, {0, kSide}, false,
                 {reinterpret_cast<std::byte*>(out.data()), Dtype::f32, kBlockRows, kSide});
    return out;
  };
  const auto agree = [&](bool transposed) {
    return std::ranges::equal(product(one, transposed), product(other, transposed),
                              [](float a, float b) { return std::abs(a - b) < 0.2; });
  };
  return agree(false) && agree(true);
}

}  // namespace ropesearch::cpu
