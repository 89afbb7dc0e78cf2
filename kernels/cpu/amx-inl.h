// Products on AMX's tile registers, each 16 rows of 16 words.
#if defined(ROPESEARCH_CPU_AMX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPESEARCH_CPU_AMX_INL_H
#undef ROPESEARCH_CPU_AMX_INL_H
#else
#define ROPESEARCH_CPU_AMX_INL_H
#endif

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {

constexpr int64_t kAmxSide = 16;

#if HWY_ARCH_X86_64
// The instructions. Tests put plain loops in their place.
struct AmxInstructions {
  static HWY_INLINE void configure() {
    struct Config {
      uint8_t palette = 1;
      uint8_t reserved[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    alignas(64) static constexpr Config kConfig;
    asm volatile("ldtilecfg %0" : : "m"(kConfig));
  }
  static HWY_INLINE void release() { asm volatile("tilerelease"); }

  // Strides count words.
  template <int kTile>
  static HWY_INLINE void load(const float* from, int64_t stride) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kTile>
  static HWY_INLINE void store(float* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
  }
  // sums[r][t] += a[r][k] . b[k][t], where a word is a pair of bf16.
  template <int kSums, int kA, int kB>
  static HWY_INLINE void multiply_add() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
  }
};
#endif

// A precision that packs as `Packing` does. Its pairs of columns are already in a tile's order.
template <class Packing, class Instructions>
struct OnAmx : Packing {
  using Amx = Instructions;
  static constexpr int64_t kPanelRows = 2 * kAmxSide;
};

// Adds to 16 or 32 rows of `sums`. `last` stands in for the rows of `b` past the last whole tile.
template <class Amx, bool kTwo>
HWY_NOINLINE void add_tiles(const float* a, int64_t stride, const float* b, const float* last,
                            int64_t depth, float* sums) {
  constexpr int64_t kBelow = kAmxSide * kBlockRows;
  for (int64_t lane = 0; lane < kBlockRows; lane += 2 * kAmxSide) {
    Amx::template load<0>(sums + lane, kBlockRows);
    Amx::template load<1>(sums + lane + kAmxSide, kBlockRows);
    if (kTwo) Amx::template load<2>(sums + kBelow + lane, kBlockRows);
    if (kTwo) Amx::template load<3>(sums + kBelow + lane + kAmxSide, kBlockRows);
    for (int64_t k = 0; k < depth; k += kAmxSide) {
      const float* tokens = (k + kAmxSide <= depth ? b + k * kBlockRows : last) + lane;
      Amx::template load<4>(a + k, stride);
      Amx::template load<6>(tokens, kBlockRows);
      Amx::template multiply_add<0, 4, 6>();
      Amx::template load<7>(tokens + kAmxSide, kBlockRows);
      Amx::template multiply_add<1, 4, 7>();
      if (!kTwo) continue;
      Amx::template load<5>(a + kAmxSide * stride + k, stride);
      Amx::template multiply_add<2, 5, 6>();
      Amx::template multiply_add<3, 5, 7>();
    }
    Amx::template store<0>(sums + lane, kBlockRows);
    Amx::template store<1>(sums + lane + kAmxSide, kBlockRows);
    if (kTwo) Amx::template store<2>(sums + kBelow + lane, kBlockRows);
    if (kTwo) Amx::template store<3>(sums + kBelow + lane + kAmxSide, kBlockRows);
  }
}

// As `multiply` in tile-inl.h. What is transposed or does not fill its tiles is copied, with zeros
// around it.
template <class Amx, class Use>
HWY_INLINE void multiply_on_amx(const float* a, int64_t rows, const float* b, int64_t depth,
                                const Use& use, float* out) {
  constexpr int64_t kRows = 2 * kAmxSide;
  const int64_t whole = depth / kAmxSide * kAmxSide;
  const int64_t padded = round_up(depth, kAmxSide);
  thread_local Scratch scratch;
  float* own_a = scratch.floats(kRows * padded + (kAmxSide + kRows) * kBlockRows);
  float* last = own_a + kRows * padded;
  float* own_sums = last + kAmxSide * kBlockRows;
  if (whole < depth)
    std::fill(std::copy(b + whole * kBlockRows, b + depth * kBlockRows, last), own_sums, 0.0F);

  Amx::configure();
  for (int64_t row = 0; row < rows; row += kRows, out += kRows * kBlockRows) {
    const int64_t count = std::min(kRows, rows - row);
    const bool fills = count % kAmxSide == 0;
    const bool in_place = fills && Use::kDepthStride == 1 && whole == depth;
    const float* given = a + row * Use::kRowStride;
    if (!fills || whole < depth) std::fill(own_a, last, 0.0F);
    for (int64_t r = 0; !in_place && r < count; ++r) {
      for (int64_t k = 0; k < depth; ++k)
        std::memcpy(own_a + r * padded + k, given + r * Use::kRowStride + k * Use::kDepthStride, 4);
    }
    float* sums = fills ? out : own_sums;
    for (int64_t i = 0; i < count * kBlockRows; i += kLanes)
      store(use.start(out + i, i % kBlockRows), sums + i);
    const auto add = count > kAmxSide ? add_tiles<Amx, true> : add_tiles<Amx, false>;
    add(in_place ? given : own_a, in_place ? Use::kRowStride : padded, b, last, depth, sums);
    for (int64_t i = 0; i < count * kBlockRows; i += kLanes) {
      Vector one[1] = {load(sums + i)};
      use.finish(one, i % kBlockRows);
      store(one[0], out + i);
    }
  }
  Amx::release();
}

}  // namespace ropesearch::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
