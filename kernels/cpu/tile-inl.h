// The register tile behind every CPU product, in fp32 and in bf16.
#if defined(ROPESEARCH_CPU_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPESEARCH_CPU_TILE_INL_H
#undef ROPESEARCH_CPU_TILE_INL_H
#else
#define ROPESEARCH_CPU_TILE_INL_H
#endif

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {

// A precision says how operands are packed into 32-bit words, and how words are multiplied.
struct Fp32 {
  static constexpr int64_t kPerWord = 1;

  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
    return hn::MulAdd(a, b, sum);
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

  // Highway 1.0 has no target with AVX512_BF16, and an intrinsic cannot be inlined without one.
  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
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

// Six rows of sums, the operand's vectors and one broadcast fill the 32 or 16 registers.
constexpr int64_t kTileRows = 6;
constexpr int64_t kTileVectors = (HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3) ? 2 : 4;

// What a tile's sums start from.
struct FromZero {
  HWY_INLINE Vector operator()(const float* /*out*/, int64_t /*lane*/) const { return splat(0); }
};
struct FromOutput {
  HWY_INLINE Vector operator()(const float* out, int64_t /*lane*/) const { return load(out); }
};
struct FromScaledOutput {
  const float* scale;  // One for each token.
  HWY_INLINE Vector operator()(const float* out, int64_t lane) const {
    return hn::Mul(load(out), load(scale + lane));
  }
};

// out[r][t] = start + sum over k of a[r * kRowStride + k * kDepthStride] * b[k][t].
template <class Precision, int64_t kRows, int64_t kRowStride, int64_t kDepthStride, class Start>
HWY_INLINE void tile(const float* a, const float* b, int64_t depth, Start start, float* out) {
  for (int64_t strip = 0; strip < kBlockRows; strip += kTileVectors * kLanes) {
    Vector sums[kRows][kTileVectors];
#pragma GCC unroll 24
    for (int64_t i = 0; i < kRows * kTileVectors; ++i) {
      const int64_t row = i / kTileVectors;
      const int64_t lane = strip + i % kTileVectors * kLanes;
      sums[row][i % kTileVectors] = start(out + row * kBlockRows + lane, lane);
    }
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k) {
      Vector tokens[kTileVectors];
#pragma GCC unroll 4
      for (int64_t v = 0; v < kTileVectors; ++v) {
        tokens[v] = load(b + k * kBlockRows + strip + v * kLanes);
      }
#pragma GCC unroll 6
      for (int64_t row = 0; row < kRows; ++row) {
        const Vector word = splat(a[row * kRowStride + k * kDepthStride]);
#pragma GCC unroll 4
        for (int64_t v = 0; v < kTileVectors; ++v) {
          sums[row][v] = Precision::multiply_add(word, tokens[v], sums[row][v]);
        }
      }
    }
#pragma GCC unroll 24
    for (int64_t i = 0; i < kRows * kTileVectors; ++i) {
      const int64_t row = i / kTileVectors;
      store(sums[row][i % kTileVectors],
            out + row * kBlockRows + strip + i % kTileVectors * kLanes);
    }
  }
}

// The same for any number of rows.
template <class Precision, int64_t kRowStride, int64_t kDepthStride, class Start>
HWY_NOINLINE void multiply(const float* a, int64_t rows, const float* b, int64_t depth, Start start,
                           float* out) {
  for (int64_t done = 0; rows > 0; rows -= done, a += done * kRowStride, out += done * kBlockRows) {
    done = rows >= kTileRows ? kTileRows : rows >= 4 ? 4 : rows >= 2 ? 2 : 1;
    if (done == kTileRows) {
      tile<Precision, kTileRows, kRowStride, kDepthStride>(a, b, depth, start, out);
    } else if (done == 4) {
      tile<Precision, 4, kRowStride, kDepthStride>(a, b, depth, start, out);
    } else if (done == 2) {
      tile<Precision, 2, kRowStride, kDepthStride>(a, b, depth, start, out);
    } else {
      tile<Precision, 1, kRowStride, kDepthStride>(a, b, depth, start, out);
    }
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
