// Every operation as a plain loop in fp64, over row-major tables.
#pragma once

#include <random>

#include "kernels/backend.h"

namespace ropesearch::reference {

struct Table {
  Table(int64_t row_count, int64_t col_count)
      : rows(row_count), cols(col_count), values(rows * cols) {}

  float& operator()(int64_t row, int64_t col) { return values[row * cols + col]; }
  double operator()(int64_t row, int64_t col) const { return values[row * cols + col]; }
  Table slice(int64_t first, int64_t count) const;

  int64_t rows;
  int64_t cols;
  std::vector<float> values;
};

Table tabulate(int64_t rows, int64_t cols, const std::function<double(int64_t, int64_t)>& element);

// Multiples of scale / 64 up to `scale` either way. Every dtype holds them if it is a power of two.
Table random_table(std::mt19937& random, int64_t rows, int64_t cols, float scale = 1);

Table embed(const Table& table, const std::vector<Token>& tokens);
// `angles` points into host memory.
Table rotary_table(const RotaryAngles& angles, int64_t rows, int64_t pairs);
Table rotate(const Table& table, int64_t head_dim, const Table& x);
// Over each group of gain.cols columns.
Table rms_norm(const Table& in, const Table& gain, double epsilon);
// Each row less its mean.
Table centre(const Table& in);
Table map(const Table& in, const std::function<double(double)>& function);
// A bias may have no rows.
Table linear(const Table& in, const Table& weight, const Table& bias);
// One row in `b` is added to every row.
Table add(const Table& a, const Table& b);
Table gate(const Table& gates, const Table& ups);
// The table whose row `query` meets `key`, or null where the key is hidden. Both are positions.
using QueriesFor = std::function<const Table*(int64_t query, int64_t key)>;
// Without `queries_for`, `queries` meet all earlier keys in the window.
Table attend(const AttentionShape& shape, const Table& queries, const Table& keys,
             const Table& values, const QueriesFor& queries_for = {});
// One column.
Table cross_entropy(const Table& logits, const std::vector<Token>& targets);

}  // namespace ropesearch::reference
