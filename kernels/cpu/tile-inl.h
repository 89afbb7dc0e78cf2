// The register tile behind every CPU product, in fp32 and in bf16.
#if defined(ROPESEARCH_CPU_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPESEARCH_CPU_TILE_INL_H
#undef ROPESEARCH_CPU_TILE_INL_H
#else
#define ROPESEARCH_CPU_TILE_INL_H
#endif

#include "kernels/cpu/amx-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {

// Six rows of sums, the operand's vectors and one broadcast fill the 32 or 16 registers.
constexpr int64_t kTileRows = 6;
constexpr int64_t kTileVectors = (HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3) ? 2 : 4;

// A precision says how operands are packed into 32-bit words, and how words are multiplied.
struct Fp32 {
  static constexpr int64_t kPerWord = 1;
  static constexpr int64_t kPanelRows = kTileRows;

  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    // Given the intrinsic, GCC moves sums between registers and gathers the prefetches in bursts.
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
#else
    return hn::MulAdd(a, b, sum);
#endif
  }
  // [count][kBlockRows] floats as words. The result is `from` or `to`, which may be the same.
  static HWY_INLINE const float* pack_columns(const float* from, int64_t /*count*/, float* /*to*/) {
    return from;
  }
  // The same for `count` floats in a row, with room for a whole vector past them in both.
  static HWY_INLINE const float* pack_row(const float* from, int64_t /*count*/, float* /*to*/) {
    return from;
  }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
struct Bf16 {
  static constexpr int64_t kPerWord = 2;
  static constexpr int64_t kPanelRows = kTileRows;

  // Highway 1.0 has no target with AVX512_BF16, and an intrinsic cannot be inlined without one.
  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
  // Rounds to nearest: `low` fills the first half of the result and `high` the second.
  static HWY_INLINE Vector narrow(Vector low, Vector high) {
    Vector both;
    asm("vcvtne2ps2bf16 %2, %1, %0" : "=v"(both.raw) : "v"(high.raw), "v"(low.raw));
    return both;
  }
  static HWY_INLINE const float* pack_columns(const float* from, int64_t count, float* to) {
    const auto lane = hn::Iota(kWords, 0);
    const auto interleave = hn::Or(lane, hn::ShiftLeft<16>(hn::Add(lane, hn::Set(kWords, 16))));
    for (int64_t col = 0; col < count; col += 2) {
      for (int64_t i = 0; i < kBlockRows; i += kLanes) {
        const float* even = from + col * kBlockRows + i;
        Vector pair = narrow(load(even), col + 1 < count ? load(even + kBlockRows) : splat(0));
        pair.raw = _mm512_castsi512_ps(
            _mm512_permutexvar_epi16(interleave.raw, _mm512_castps_si512(pair.raw)));
        store(pair, to + col / 2 * kBlockRows + i);
      }
    }
    return to;
  }
  static HWY_INLINE const float* pack_row(const float* from, int64_t count, float* to) {
    for (int64_t i = 0; i < count; i += 2 * kLanes) {
      const auto low = hn::FirstN(kFloats, count - i);
      const auto high = hn::FirstN(kFloats, std::max<int64_t>(count - i - kLanes, 0));
      store(narrow(hn::MaskedLoad(low, kFloats, from + i),
                   hn::MaskedLoad(high, kFloats, from + i + kLanes)),
            to + i / 2);
    }
    return to;
  }
};
#endif

constexpr int64_t kTileFloats = kTileRows * kBlockRows;
constexpr int64_t kLineFloats = 16;

enum Cache { kL2 = 2, kL1 = 3 };

// A hint, which may point past the end of an array.
template <Cache kCache>
HWY_INLINE void fetch(const void* base, int64_t bytes) {
  const intptr_t address = reinterpret_cast<intptr_t>(base) + bytes;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, kCache);
}

// out[r][t] = start + sum over k of a[r * kRowStride + k * kDepthStride] * b[k][t].
struct Operands {
  const float* a;
  const float* b;
  float* out;
  int64_t row;  // Of a tile within the whole product.
};

// A use of the tile gives the strides of `a`, and may replace any of these.
struct TileUse {
  // How far ahead `b` is fetched, where it does not stay in the L1 cache.
  static constexpr int64_t kStepsAhead = 0;

  // What a sum starts from.
  HWY_INLINE Vector start(const float* /*out*/, int64_t /*lane*/) const { return splat(0); }
  // Changes one vector of sums from each row, before they are stored.
  template <size_t kRows>
  HWY_INLINE void finish(Vector (&/*sums*/)[kRows], int64_t /*lane*/) const {}
};

template <class Precision, int64_t kRows, class Use>
HWY_INLINE void step(const float*& a, const float*& b, Vector (&sums)[kTileVectors][kRows]) {
  Vector tokens[kTileVectors];
#pragma GCC unroll 4
  for (int64_t v = 0; v < kTileVectors; ++v) {
    tokens[v] = load(b + v * kLanes);
  }
#pragma GCC unroll 6
  for (int64_t row = 0; row < kRows; ++row) {
    if (Use::kStepsAhead > 0 && row * kLineFloats < kTileVectors * kLanes) {
      fetch<kL1>(b + row * kLineFloats, 4 * kBlockRows * Use::kStepsAhead);
    }
    const Vector word = splat(a[row * Use::kRowStride]);
#pragma GCC unroll 4
    for (int64_t v = 0; v < kTileVectors; ++v) {
      sums[v][row] = Precision::multiply_add(word, tokens[v], sums[v][row]);
    }
  }
  a += Use::kDepthStride;
  b += kBlockRows;
}

template <class Precision, int64_t kRows, class Use>
HWY_INLINE void tile(Operands at, int64_t depth, const Use& use) {
  for (int64_t strip = 0; strip < kBlockRows; strip += kTileVectors * kLanes) {
    Vector sums[kTileVectors][kRows];
#pragma GCC unroll 24
    for (int64_t i = 0; i < kRows * kTileVectors; ++i) {
      const int64_t row = i / kTileVectors;
      const int64_t lane = strip + i % kTileVectors * kLanes;
      sums[i % kTileVectors][row] = use.start(at.out + row * kBlockRows + lane, lane);
    }
    const float* a = at.a;
    const float* b = at.b + strip;
#pragma GCC unroll 1
    for (int64_t i = depth % Use::kUnroll; i > 0; --i) step<Precision, kRows, Use>(a, b, sums);
    // Requests are spread over the loop: a burst of them would stall the loads that it needs.
    for (int64_t k = 0; k + Use::kUnroll <= depth; k += Use::kUnroll) {
      use.prefetch(at, k);
#pragma GCC unroll 4
      for (int64_t i = 0; i < Use::kUnroll; ++i) step<Precision, kRows, Use>(a, b, sums);
    }
#pragma GCC unroll 4
    for (int64_t v = 0; v < kTileVectors; ++v) {
      use.finish(sums[v], strip + v * kLanes);
#pragma GCC unroll 6
      for (int64_t row = 0; row < kRows; ++row) {
        store(sums[v][row], at.out + row * kBlockRows + strip + v * kLanes);
      }
    }
  }
}

// The same for any number of rows.
template <class Precision, class Use>
HWY_NOINLINE void multiply(const float* a, int64_t rows, const float* b, int64_t depth, Use use,
                           float* out) {
  if constexpr (requires { typename Precision::Amx; }) {
    multiply_on_amx<typename Precision::Amx>(a, rows, b, depth, use, out);
  } else {
    const auto at = [=](int64_t row) {
      return Operands{a + row * Use::kRowStride, b, out + row * kBlockRows, row};
    };
    int64_t row = 0;
    for (; row + kTileRows <= rows; row += kTileRows)
      tile<Precision, kTileRows>(at(row), depth, use);
    if (row + 4 <= rows) {
      tile<Precision, 4>(at(row), depth, use);
      row += 4;
    }
    for (; row < rows; ++row) tile<Precision, 1>(at(row), depth, use);
  }
}

// Independent chains of multiply-adds, as many as a tile has.
inline double spin(int64_t rounds) {
  constexpr int64_t kChains = kTileRows * kTileVectors;
  volatile float opaque = 0.5F;
  const Vector half = splat(opaque);
  Vector chains[kChains];
#pragma GCC unroll 24
  for (Vector& chain : chains) chain = splat(opaque);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (Vector& chain : chains) chain = hn::MulAdd(chain, half, half);
  }
#pragma GCC unroll 24
  for (const Vector& chain : chains) opaque = hn::GetLane(chain);
  return 2.0 * kChains * kLanes * static_cast<double>(rounds);
}

}  // namespace ropesearch::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
