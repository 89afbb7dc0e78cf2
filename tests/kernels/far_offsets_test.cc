// The CUDA backend on matrices of more than 2^31 elements, checked at their far end.
// A GPU computes all of each; the host device computes only the last rows.
#include "tests/kernels/targets.h"

namespace ropesearch {
namespace {

constexpr int64_t kCols = 1032;
constexpr int64_t kTail = 5;
// The tail's first element is the first of a block past 2^31.
constexpr int64_t kHead = round_up(ceil_div(int64_t{1} << 31, kCols), kBlockRows);
constexpr int64_t kRows = kHead + kTail;
constexpr int64_t kNarrow = 24;

class FarOffsets : public TargetTest {
 protected:
  void SetUp() override {
    TargetTest::SetUp();
    if (IsSkipped()) return;
    if (backend_->free_bytes() < int64_t{20} << 30) GTEST_SKIP() << "this needs 20 GiB";
    compute_last(kTail);
  }

  void compute_last(int64_t rows) {
    if (host_device_ != nullptr) host_device_->last_rows = rows;
  }

  static Matrix tail(Matrix matrix) { return matrix.slice(kHead, kTail); }

  // Only the last rows are written.
  Matrix ending_with(const Table& table, Dtype dtype) {
    const Matrix matrix = stage_->matrix(kRows, table.cols, dtype);
    backend_->write(table.values, matrix.slice(kRows - table.rows, table.rows));
    return matrix;
  }
  Matrix ending_with(const Table& table) { return ending_with(table, GetParam().dtype); }

  template <class T>
  T* array_ending_with(std::vector<T> values) {
    values.insert(values.begin(), kRows - values.size(), T{});
    return stage_->array(values);
  }
};

TEST_P(FarOffsets, Embed) {
  const Table table = random(kTail, kCols);
  const Matrix stored = ending_with(table);
  const std::vector<Token> picks = {3, 0, 4, 1, 1};
  std::vector<Token> tokens = picks;
  for (Token& token : tokens) token += kHead;
  const Matrix out = stage_->matrix(kRows, kCols, Dtype::f32);
  backend_->embed({stored.data, stored.dtype, kRows, kCols}, 1, array_ending_with(tokens), out);
  EXPECT_TRUE(holds(tail(out), reference::embed(table, picks), 0));
}

TEST_P(FarOffsets, RotaryTable) {
  const std::vector<int64_t> positions = {1, 20, 300, 4000, 2'000'000};
  std::vector<double> turns(kCols / 2);
  for (size_t i = 0; i < turns.size(); ++i) turns[i] = std::pow(0.98, i);
  const Matrix table = stage_->matrix(kRows, kCols, Dtype::f32);
  backend_->rotary_table({array_ending_with(positions), stage_->array(turns)}, table);
  EXPECT_TRUE(holds(tail(table),
                    reference::rotary_table({positions.data(), turns.data()}, kTail, kCols / 2),
                    2e-6));
}

TEST_P(FarOffsets, Rotate) {
  const Table table = random(kTail, kNarrow);
  const Table x = random(kTail, kCols);
  const Matrix turned = ending_with(x);
  compute_last(kTail * kCols / kNarrow);
  backend_->rotate(ending_with(table, Dtype::f32), {kNarrow}, turned);
  EXPECT_TRUE(holds(tail(turned), reference::rotate(table, kNarrow, x)));
}

TEST_P(FarOffsets, RmsNorm) {
  const Table in = random(kTail, kCols);
  const Table gain = random(1, kCols);
  const Matrix out = stage_->operand(kRows, kCols);
  backend_->normalise(ending_with(in, Dtype::f32), {weight(gain), {}, 1e-5F}, out);
  EXPECT_TRUE(holds(tail(out), reference::rms_norm(in, gain, 1e-5)));
}

TEST_P(FarOffsets, AddLinearWithABias) {
  const Table in = random(kTail, kCols);
  const Table matrix = random(kCols, kCols);
  const Table bias = random(1, kCols);
  const Table before = random(kTail, kCols);
  const Matrix residual = ending_with(before, Dtype::f32);
  backend_->add_linear(ending_with(in), {weight(matrix), weight(bias)}, residual);
  EXPECT_TRUE(holds(tail(residual), reference::add(before, reference::linear(in, matrix, bias)),
                    kFp32Tolerance));
}

TEST_P(FarOffsets, GatedLinear) {
  const Table in = random(kTail, kNarrow);
  const Table gate = random(kCols, kNarrow);
  const Table up = random(kCols, kNarrow);
  const Matrix out = stage_->operand(kRows, kCols);
  backend_->reserve({1, kHead + kBlockRows, kCols, 1, {}});
  backend_->gated_linear(ending_with(in), {{weight(gate), {}}, {weight(up), {}}}, out);
  EXPECT_TRUE(holds(tail(out), reference::gate(reference::linear(in, gate, {0, 0}),
                                               reference::linear(in, up, {0, 0}))));
}

TEST_P(FarOffsets, CrossEntropy) {
  const Table in = random(kTail, kNarrow);
  const Table head = random(2 * kCols, kNarrow);
  const std::vector<Token> targets = random_tokens(kTail, head.rows);
  float* nll = array_ending_with(std::vector<float>(kTail, NAN));
  const auto wide = make_backend({.vocabulary = round_up(kCols, kBlockRows)});
  wide->reserve({1, kHead + kBlockRows, 1, head.rows, {}});
  wide->cross_entropy(ending_with(in), {weight(head)}, array_ending_with(targets), nll, nullptr);
  const Table expected = reference::cross_entropy(reference::linear(in, head, {0, 0}), targets);
  EXPECT_TRUE(all_close(stage_->read(nll + kHead, kTail), expected.values, kFp32Tolerance));
}

TEST_P(FarOffsets, AttentionInAWindow) {
  const AttentionShape shape{kCols / kNarrow, kCols / kNarrow, kNarrow, 37, 0.25F};
  const Table keys = random(kBlockRows + kTail, kCols);
  const Table values = random(keys.rows, kCols);
  const Table queries = aimed_queries(shape, keys, kTail);
  const Matrix out = stage_->operand(kTail, kCols);
  compute_last(INT64_MAX);
  backend_->reserve({kRows, kBlockRows, 1, 1, shape});
  backend_->attend(shape, {}, operand(queries), ending_with(keys), ending_with(values), out);
  EXPECT_TRUE(holds(out, reference::attend(shape, queries, keys, values)));
}

// No model's tile of scores is this large, so its two kernels are launched directly.
TEST_P(FarOffsets, SoftmaxTileAndScaleRows) {
  const Table scores = random(kTail, kCols, 4);
  const Matrix matrix = ending_with(scores, Dtype::f32);
  const Matrix weights = stage_->operand(kRows, kCols);
  const auto column = [&] { return array_ending_with(std::vector<float>()); };
  float* sums = column();
  const cuda::Grid grid{kRows, kCols};
  device_->launch(cuda::SoftmaxTile{grid,
                                    cuda::view_of(matrix),
                                    1,
                                    {.first_query = kCols},
                                    cuda::RunningSums{column(), sums, true},
                                    column(),
                                    cuda::view_of(weights)});
  device_->launch(cuda::ScaleRows{grid, cuda::view_of(weights), sums, true, cuda::view_of(matrix)});

  Table expected(kTail, kCols);
  for (int64_t row = 0; row < kTail; ++row) {
    double sum = 0;
    for (int64_t col = 0; col < kCols; ++col) sum += std::exp(scores(row, col));
    for (int64_t col = 0; col < kCols; ++col) {
      expected(row, col) = static_cast<float>(std::exp(scores(row, col)) / sum);
    }
  }
  EXPECT_TRUE(holds(tail(matrix), expected));
}

INSTANTIATE_TEST_SUITE_P(, FarOffsets, testing::ValuesIn(cuda_targets()), target_name);

class FarKeys : public TargetTest {};

// Llama 3's heads on more than 2M keys, all zero but for some that outweigh the rest by far.
TEST_P(FarKeys, AttentionFindsKeysAtBothEndsOfTwoMillion) {
  if (backend_->free_bytes() < int64_t{20} << 30) GTEST_SKIP() << "this needs 20 GiB";
  const AttentionShape shape{32, 8, 128, 0, 1};
  constexpr int64_t kWidth = 1024;
  constexpr int64_t kFar = int64_t{1} << 21;
  constexpr int64_t kQueries = 4 * kBlockRows;
  constexpr int64_t kKeys = kFar + kBlockRows + kQueries;
  const Table keys = random(2 * kBlockRows, kWidth);
  const Table values = random(keys.rows, kWidth);
  const auto planted = [&](const Table& table) {
    const Matrix matrix = stage_->operand(kKeys, kWidth);
    device_->zero(matrix.data, matrix.bytes());
    backend_->write(table.slice(0, kBlockRows).values, matrix.slice(0, kBlockRows));
    backend_->write(table.slice(kBlockRows, kBlockRows).values, matrix.slice(kFar, kBlockRows));
    return matrix;
  };
  Table queries(kQueries, 4 * kWidth);
  Table expected = queries;
  for (int64_t row = 0; row < kQueries; ++row) {
    for (int64_t col = 0; col < queries.cols; ++col) {
      const int64_t kv_col = col / 512 * 128 + col % 128;
      queries(row, col) = 2 * static_cast<float>(keys(row % keys.rows, kv_col));
      expected(row, col) = static_cast<float>(values(row % keys.rows, kv_col));
    }
  }
  const Matrix out = stage_->operand(kQueries, queries.cols);
  const auto backend = make_backend({});
  backend->reserve({kKeys, kQueries, 1, 1, shape});
  backend->attend(shape, {}, operand(queries), planted(keys), planted(values), out);
  EXPECT_TRUE(holds(out, expected));
}

INSTANTIATE_TEST_SUITE_P(, FarKeys, testing::ValuesIn(gpu_targets()), target_name);

}  // namespace
}  // namespace ropesearch
