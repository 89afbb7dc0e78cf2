// Puts host data on a backend, for checks and benchmarks.
#pragma once

#include <deque>
#include <vector>

#include "kernels/backend.h"

namespace ropesearch {

// Owns everything that it makes. It must not outlive the backend.
class Staging {
 public:
  explicit Staging(Backend& backend) : backend_(backend) {}

  Matrix matrix(int64_t rows, int64_t cols, Dtype dtype) {
    Matrix result{nullptr, dtype, rows, cols};
    result.data = buffers_.emplace_back(backend_.allocate(result.bytes())).get();
    return result;
  }

  Matrix matrix(const std::vector<float>& values, int64_t cols, Dtype dtype) {
    const Matrix result = matrix(std::ssize(values) / cols, cols, dtype);
    backend_.write(values, result);
    return result;
  }

  Matrix operand(int64_t rows, int64_t cols) {
    return matrix(rows, cols, backend_.operand_dtype());
  }

  Matrix operand(const std::vector<float>& values, int64_t cols) {
    return matrix(values, cols, backend_.operand_dtype());
  }

  // No values give an absent weight.
  Weight weight(std::vector<float> values, int64_t cols) {
    if (values.empty()) return {};
    const std::vector<float>& kept = host_.emplace_back(std::move(values));
    return weight(
        {std::as_bytes(std::span(kept)).data(), Dtype::f32, std::ssize(kept) / cols, cols});
  }

  // The host's copy must outlive this object.
  Weight weight(const Weight& host) {
    return stores_.emplace_back(backend_.load({{host}, {}}, 0))->shared()[0];
  }

  template <class T>
  T* array(const std::vector<T>& values) {
    const auto bytes = std::as_bytes(std::span(values));
    std::byte* data = buffers_.emplace_back(backend_.allocate(std::ssize(bytes))).get();
    backend_.upload(bytes, data);
    return reinterpret_cast<T*>(data);
  }

  BranchRows branch_rows(std::vector<BranchRow> rows) {
    rows.resize(round_up(std::ssize(rows), kBlockRows), BranchRow(rows.back()));
    const std::vector<BranchRow>& kept = branch_rows_.emplace_back(std::move(rows));
    return {kept.data(), array(kept)};
  }

  std::vector<float> read(const float* from, int64_t count) {
    std::vector<float> values(count);
    backend_.download(reinterpret_cast<const std::byte*>(from),
                      std::as_writable_bytes(std::span(values)));
    return values;
  }

 private:
  Backend& backend_;
  std::deque<std::vector<float>> host_;
  std::deque<std::vector<BranchRow>> branch_rows_;
  std::vector<Buffer> buffers_;
  std::vector<std::unique_ptr<WeightStore>> stores_;
};

}  // namespace ropesearch
