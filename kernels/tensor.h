// Element types, and views of weights and activations.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace ropesearch {

using Token = int32_t;

enum class Dtype { f32, bf16, f16 };

constexpr int64_t size_of(Dtype dtype) { return dtype == Dtype::f32 ? 4 : 2; }

// As `--dtype` spells it.
constexpr std::string_view name_of(Dtype dtype) {
  return dtype == Dtype::f32 ? "fp32" : dtype == Dtype::bf16 ? "bf16" : "fp16";
}

constexpr std::optional<Dtype> parse_dtype(std::string_view name) {
  for (const Dtype dtype : {Dtype::f32, Dtype::bf16, Dtype::f16}) {
    if (name == name_of(dtype)) return dtype;
  }
  if (name == "f32") return Dtype::f32;
  if (name == "f16") return Dtype::f16;
  return std::nullopt;
}

constexpr int64_t ceil_div(int64_t n, int64_t divisor) { return (n + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t n, int64_t multiple) { return ceil_div(n, multiple) * multiple; }

struct Quantisation;

// Which of a quantised tensor's rows a weight has. The stored rows from `first` on are taken from
// the order [head][piece][run] to [piece][head][run], and the weight starts `skipped` rows in.
struct RowMap {
  int64_t first = 0;
  int64_t skipped = 0;
  int32_t heads = 1;
  int32_t pieces = 1;
  int32_t run = 1;
};

// A row-major parameter, [outputs, inputs] as checkpoints store it. A vector has one row, and an
// absent bias has none. On the host `data` points into a mapped file and may be misaligned.
struct Weight {
  const std::byte* data = nullptr;
  Dtype dtype = Dtype::f32;
  int64_t rows = 0;
  int64_t cols = 0;
  // In place of `data` and `dtype`. It is on the host, and points into the weight's own memory.
  const Quantisation* quantisation = nullptr;
  RowMap stored;

  bool empty() const { return rows == 0; }
  bool quantised() const { return quantisation != nullptr; }
  int64_t elements() const { return rows * cols; }
  // These two are for a weight that is not quantised.
  int64_t bytes() const { return elements() * size_of(dtype); }
  const std::byte* row(int64_t index) const { return data + index * cols * size_of(dtype); }

  Weight slice(int64_t first, int64_t count) const {
    Weight part = *this;
    part.rows = count;
    if (quantised()) {
      part.stored.skipped += first;
    } else {
      part.data = row(first);
    }
    return part;
  }
};

// All sizes but the last make up the rows.
inline Weight shaped(const std::byte* data, Dtype dtype, std::span<const int64_t> shape) {
  Weight weight{data, dtype, 1, shape.back()};
  for (const int64_t size : shape.first(shape.size() - 1)) weight.rows *= size;
  return weight;
}

// Activations are stored in blocks of this many rows. The order inside a block is the backend's.
inline constexpr int64_t kBlockRows = 64;

// Activations in a backend's memory, one row a token. The storage extends to a whole block, and an
// operation may overwrite the rows past `rows` in its output's last block.
struct Matrix {
  std::byte* data = nullptr;
  Dtype dtype = Dtype::f32;
  int64_t rows = 0;
  int64_t cols = 0;

  int64_t blocks() const { return ceil_div(rows, kBlockRows); }
  int64_t bytes() const { return blocks() * kBlockRows * cols * size_of(dtype); }

  // `first` is a multiple of kBlockRows.
  Matrix slice(int64_t first, int64_t count) const {
    return {data + first * cols * size_of(dtype), dtype, count, cols};
  }
};

}  // namespace ropesearch
