#include "eval/model/gguf_blocks.h"

#include <algorithm>

#include "kernels/convert.h"

namespace ropesearch {
namespace {

constexpr int kSmall = 32;
constexpr int kLarge = 256;

float half_at(const uint8_t* bytes) {
  float value = 0;
  convert(bytes, Dtype::f16, &value, Dtype::f32, 1);
  return value;
}

// Field `index` of `width` bits, where `run` bytes hold the first `run` fields in their lowest
// bits, the next `run` above those, and so on until they are full and the next `run` bytes follow.
int field(const uint8_t* bytes, int index, int width, int run) {
  const int in_bytes = 8 / width * run;
  const int byte = index / in_bytes * run + index % run;
  return bytes[byte] >> (index % in_bytes / run * width) & ((1 << width) - 1);
}

void expand_q8(const uint8_t* block, float* values) {
  for (int i = 0; i < kSmall; ++i)
    values[i] = half_at(block) * static_cast<float>(static_cast<int8_t>(block[2 + i]));
}

void expand_q4(const uint8_t* block, float* values) {
  for (int i = 0; i < kSmall; ++i)
    values[i] = half_at(block) * static_cast<float>(field(block + 2, i, 4, 16) - 8);
}

void expand_q5(const uint8_t* block, float* values) {
  for (int i = 0; i < kSmall; ++i) {
    const int level = field(block + 6, i, 4, 16) | field(block + 2, i, 1, 1) << 4;
    values[i] = half_at(block) * static_cast<float>(level - 16);
  }
}

// Each 32 values have a scale and an offset of six bits. Those of the last four are in two pieces.
template <bool kFifthBit>
void expand_k(const uint8_t* block, float* values) {
  const uint8_t* packed = block + 4;
  const uint8_t* low = block + 16 + (kFifthBit ? kSmall : 0);
  const auto six_bits = [&](int group, int which) {
    const int own = packed[4 * which + group % 4];
    return static_cast<float>(
        group < 4 ? own & 63 : field(packed + 8, 4 * which + group - 4, 4, 4) | own >> 6 << 4);
  };
  for (int i = 0; i < kLarge; ++i) {
    const int level =
        field(low, i, 4, kSmall) | (kFifthBit ? field(block + 16, i, 1, kSmall) << 4 : 0);
    values[i] = half_at(block) * six_bits(i / kSmall, 0) * static_cast<float>(level) -
                half_at(block + 2) * six_bits(i / kSmall, 1);
  }
}

void expand_q6_k(const uint8_t* block, float* values) {
  for (int i = 0; i < kLarge; ++i) {
    const int level = field(block, i, 4, 64) | field(block + 128, i, 2, kSmall) << 4;
    const auto scale = static_cast<float>(static_cast<int8_t>(block[192 + i / 16]));
    values[i] = half_at(block + 208) * scale * static_cast<float>(level - 32);
  }
}

constexpr BlockFormat kFormats[] = {{0, 1, 4, Dtype::f32},
                                    {1, 1, 2, Dtype::f16},
                                    {30, 1, 2, Dtype::bf16},
                                    {2, kSmall, 18, {}, 4, expand_q4},
                                    {6, kSmall, 22, {}, 5, expand_q5},
                                    {8, kSmall, 34, {}, 8, expand_q8},
                                    {12, kLarge, 144, {}, 4, expand_k<false>},
                                    {13, kLarge, 176, {}, 5, expand_k<true>},
                                    {14, kLarge, 210, {}, 6, expand_q6_k}};

}  // namespace

const BlockFormat* find_block_format(uint32_t type) {
  const auto* found = std::ranges::find(kFormats, type, &BlockFormat::type);
  return found == std::end(kFormats) ? nullptr : found;
}

std::vector<float> expand_blocks(const BlockFormat& format, std::string_view bytes) {
  const int64_t blocks = std::ssize(bytes) / format.bytes;
  std::vector<float> values(blocks * format.values);
  if (format.dtype) {
    convert(bytes.data(), *format.dtype, values.data(), Dtype::f32, blocks);
    return values;
  }
  for (int64_t block = 0; block < blocks; ++block) {
    format.expand(reinterpret_cast<const uint8_t*>(&bytes[block * format.bytes]),
                  &values[block * format.values]);
  }
  return values;
}

}  // namespace ropesearch
