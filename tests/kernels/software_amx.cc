#include "tests/kernels/software_amx.h"

#include <array>
#include <bit>
#include <stdexcept>

#include "kernels/cpu/products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {
namespace {

uint32_t word_at(const float* from) {
  uint32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return word;
}

// Two bf16 in a word, the first in its low half.
struct Pairs {
  static constexpr int64_t kPerWord = 2;

  static void put(float low, float high, float* to) {
    const auto rounded = [](float value) {
      const auto bits = std::bit_cast<uint32_t>(value);
      return value != value ? 0x7FC0U : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    };
    const uint32_t word = rounded(low) | rounded(high) << 16;
    std::memcpy(to, &word, sizeof word);
  }
  static const float* pack_columns(const float* from, int64_t count, float* to) {
    for (int64_t col = 0; col < count; col += 2) {
      for (int64_t i = col * kBlockRows; i < (col + 1) * kBlockRows; ++i)
        put(from[i], col + 1 < count ? from[i + kBlockRows] : 0, to + i - col / 2 * kBlockRows);
    }
    return to;
  }
  static const float* pack_row(const float* from, int64_t count, float* to) {
    for (int64_t i = 0; i < count; i += 2)
      put(from[i], i + 1 < count ? from[i + 1] : 0, to + i / 2);
    return to;
  }
};

// As Intel's manual describes them, for tiles of 16 rows of 64 bytes.
struct Loops {
  using Tile = std::array<std::array<uint32_t, kAmxSide>, kAmxSide>;
  static inline thread_local std::array<Tile, 8> tiles;
  static inline thread_local bool configured = false;

  static void configure() { configured = true; }
  static void release() { configured = false; }

  template <int kTile>
  static void load(const float* from, int64_t stride) {
    if (!configured) throw std::logic_error("the tiles are not configured");
    for (int64_t i = 0; i < kAmxSide * kAmxSide; ++i)
      tiles[kTile][i / kAmxSide][i % kAmxSide] =
          word_at(from + i / kAmxSide * stride + i % kAmxSide);
  }
  template <int kTile>
  static void store(float* to, int64_t stride) {
    for (int64_t row = 0; row < kAmxSide; ++row)
      std::memcpy(to + row * stride, tiles[kTile][row].data(), sizeof tiles[kTile][row]);
  }
  template <int kSums, int kA, int kB>
  static void multiply_add() {
    add_products(tiles[kSums], tiles[kA], tiles[kB]);
  }

  static void add_products(Tile& sums, const Tile& a, const Tile& b) {
    const auto low = [](uint32_t word) { return std::bit_cast<float>(word << 16); };
    const auto high = [](uint32_t word) { return std::bit_cast<float>(word & 0xFFFF0000); };
    for (int64_t m = 0; m < kAmxSide; ++m) {
      auto row = std::bit_cast<std::array<float, kAmxSide>>(sums[m]);
      for (int64_t k = 0; k < kAmxSide; ++k) {
        for (int64_t n = 0; n < kAmxSide; ++n)
          row[n] += low(a[m][k]) * low(b[k][n]) + high(a[m][k]) * high(b[k][n]);
      }
      sums[m] = std::bit_cast<Tile::value_type>(row);
    }
  }
};

constexpr ProductTasks kOnLoops = kProductTasks<OnAmx<Pairs, Loops>>;

}  // namespace
}  // namespace ropesearch::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

const ropesearch::cpu::ProductTasks& ropesearch::software_amx() {
  return cpu::HWY_NAMESPACE::kOnLoops;
}
