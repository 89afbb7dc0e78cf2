#include "kernels/cpu/expand.h"

#include <algorithm>
#include <vector>

#include "kernels/quantisation.h"

namespace ropesearch::cpu {
namespace {

constexpr int64_t kRowsAtATime = 16;
constexpr int kCodes = static_cast<int>(Code::uint4) + 1;

// What each byte holds: one value, or the two of its halves.
using Table = std::array<std::array<float, 2>, 256>;

const Table& table_of(Code code) {
  static const std::array<Table, kCodes> kTables = [] {
    std::array<Table, kCodes> tables{};
    for (int index = 0; index < kCodes; ++index) {
      const auto each = static_cast<Code>(index);
      for (uint32_t byte = 0; byte < 256; ++byte) {
        if (bits_of(each) == 8) tables[index][byte] = {value_of(each, byte)};
        if (bits_of(each) == 4)
          tables[index][byte] = {value_of(each, byte & 15), value_of(each, byte >> 4)};
      }
    }
    return tables;
  }();
  return kTables[static_cast<int>(code)];
}

template <int kBits>
struct Reader {
  const uint8_t* data;
  Code code;
  const Table& table;

  float one(int64_t at) const {
    if constexpr (kBits == 4) return table[data[at >> 1]][at & 1];
    if constexpr (kBits == 8) return table[data[at]][0];
    uint32_t bits = 0;
    std::memcpy(&bits, data + at * (kBits / 8), kBits / 8);
    return value_of(code, bits);
  }

  void run(int64_t at, int64_t count, float* to) const {
    int64_t i = 0;
    if (kBits == 4 && at % 2 == 0) {
      for (const uint8_t* from = data + at / 2; i + 8 <= count; i += 8, from += 4) {
#pragma GCC unroll 4
        for (int64_t pair = 0; pair < 4; ++pair)
          std::memcpy(to + i + 2 * pair, table[from[pair]].data(), 2 * sizeof(float));
      }
    }
#pragma GCC unroll 4
    for (; i < count; ++i) to[i] = one(at + i);
  }
};

// The rows are the inner loop, since AWQ and GPTQ store neighbouring rows in one cache line.
template <int kBits>
void decode_as(const Plane& plane, std::span<const int64_t> rows, Range cols, float* to,
               int64_t stride) {
  const Reader<kBits> reader{reinterpret_cast<const uint8_t*>(plane.data), plane.code,
                             table_of(plane.code)};
  const Axis axis = plane.cols;
  const int64_t count = std::ssize(rows);
  std::array<int64_t, kRowsAtATime> starts{};
  for (int64_t r = 0; r < count; ++r) starts[r] = plane.rows.offset(rows[r]);
  const int64_t run = axis.evens_first ? 1 : int64_t{1} << axis.run_bits;
  const bool contiguous = !axis.evens_first && axis.stride == run;
  for (int64_t col = cols.begin; col < cols.end;) {
    const int64_t end = contiguous ? cols.end : std::min((col | (run - 1)) + 1, cols.end);
    const int64_t at = axis.offset(col);
    float* out = to + (col - cols.begin);
    if (end == col + 1) {
      for (int64_t r = 0; r < count; ++r) out[r * stride] = reader.one(starts[r] + at);
    } else {
      for (int64_t r = 0; r < count; ++r) reader.run(starts[r] + at, end - col, out + r * stride);
    }
    col = end;
  }
}

void decode(const Plane& plane, std::span<const int64_t> rows, Range cols, float* to,
            int64_t stride) {
  const int bits = bits_of(plane.code);
  const auto function = bits == 4    ? decode_as<4>
                        : bits == 8  ? decode_as<8>
                        : bits == 16 ? decode_as<16>
                                     : decode_as<32>;
  function(plane, rows, cols, to, stride);
}

// In steps of a fixed length, which the compiler turns into vectors.
void rescale(float zero, float scale, float* values, int64_t count) {
  constexpr int64_t kStep = 8;
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) {
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < kStep; ++lane)
      values[i + lane] = (values[i + lane] - zero) * scale;
  }
  for (; i < count; ++i) values[i] = (values[i] - zero) * scale;
}

// The columns of the scales that `cols` need.
Range blocks_of(const Quantisation& stored, Range cols, int64_t all_cols) {
  if (!stored.groups.empty()) return {0, ceil_div(all_cols, stored.block_cols)};
  return {cols.begin / stored.block_cols, ceil_div(cols.end, stored.block_cols)};
}

void expand_few(const Weight& weight, Range rows, Range cols, float* to, int64_t stride) {
  const Quantisation& stored = *weight.quantisation;
  std::array<int64_t, kRowsAtATime> numbers{};
  const std::span<int64_t> each = std::span(numbers).first(rows.size());
  for (int64_t r = 0; r < rows.size(); ++r) each[r] = stored_row(weight.stored, rows.begin + r);
  decode(stored.codes, each, cols, to, stride);

  for (int64_t& row : each) row = stored.scale_row(row);
  const Range blocks = blocks_of(stored, cols, weight.cols);
  thread_local std::vector<float> memory;
  memory.assign(2 * rows.size() * blocks.size(), 0);
  float* scales = memory.data();
  float* zeros = scales + rows.size() * blocks.size();
  decode(stored.scales, each, blocks, scales, blocks.size());
  if (!stored.zeros.empty()) decode(stored.zeros, each, blocks, zeros, blocks.size());
  for (int64_t i = 0; i < rows.size() * blocks.size(); ++i) {
    scales[i] *= stored.factor;
    zeros[i] += stored.zero_offset;
  }

  for (int64_t col = cols.begin, next = 0; col < cols.end; ++next) {
    float* out = to + (col - cols.begin);
    if (stored.groups.empty()) {
      const int64_t end = std::min((blocks.begin + next + 1) * stored.block_cols, cols.end);
      for (int64_t r = 0, at = next; r < rows.size(); ++r, at += blocks.size())
        rescale(zeros[at], scales[at], out + r * stride, end - col);
      col = end;
    } else {
      for (int64_t r = 0, at = stored.scale_col(col++); r < rows.size(); ++r, at += blocks.size())
        out[r * stride] = (out[r * stride] - zeros[at]) * scales[at];
    }
  }
}

}  // namespace

void expand(const Weight& weight, Range rows, Range cols, float* to, int64_t stride) {
  for (int64_t row = rows.begin; row < rows.end; row += kRowsAtATime) {
    expand_few(weight, {row, std::min(row + kRowsAtATime, rows.end)}, cols,
               to + (row - rows.begin) * stride, stride);
  }
}

}  // namespace ropesearch::cpu
