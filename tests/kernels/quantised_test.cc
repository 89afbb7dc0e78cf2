// Quantised weights: the codes' values, their expansion, and the operations that take them.
#include <bit>

#include "kernels/convert.h"
#include "kernels/cpu/expand.h"
#include "kernels/quantisation.h"
#include "tests/kernels/targets.h"
#include "tests/support/properties.h"

namespace ropesearch {
namespace {

using reference::Table;

bool same(float found, float expected) {
  return found == expected || (std::isnan(found) && std::isnan(expected));
}

TEST(Codes, SixteenBitsAndTheUpperHalfOfFp16HaveEigensValues) {
  for (uint32_t bits = 0; bits < 1 << 16; ++bits) {
    for (const Dtype dtype : {Dtype::bf16, Dtype::f16}) {
      float expected = 0;
      convert(&bits, dtype, &expected, Dtype::f32, 1);
      ASSERT_TRUE(same(value_of(code_of(dtype), bits), expected)) << bits;
      const bool upper_half = dtype == Dtype::f16 && bits % 256 == 0;
      ASSERT_TRUE(!upper_half || same(value_of(Code::e5m2, bits >> 8), expected)) << bits;
    }
  }
}

TEST(Codes, BytesAndTheirHalvesHaveTheValuesOfTheirSpecification) {
  constexpr std::array kFp4 = {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
  for (int bits = 0; bits < 256; ++bits) {
    const int exponent = bits / 8 % 16;
    const auto eighths = static_cast<float>(bits % 8) / 8;
    const float fp8 =
        exponent == 0 ? std::ldexp(eighths, -6) : std::ldexp(1 + eighths, exponent - 7);
    EXPECT_TRUE(same(value_of(Code::e4m3, bits), bits % 128 == 127 ? NAN
                                                 : bits < 128      ? fp8
                                                                   : -fp8));
    EXPECT_TRUE(same(value_of(Code::e8m0, bits), bits == 255 ? NAN : std::ldexp(1.0F, bits - 127)));
    EXPECT_EQ(value_of(Code::int8, bits), bits < 128 ? bits : bits - 256);
    EXPECT_EQ(value_of(Code::e2m1, bits % 16), bits % 16 < 8 ? kFp4[bits % 8] : -kFp4[bits % 8]);
  }
}

enum Order { kRowMajor, kWordsOfColumns, kWordsOfRows, kAwq, kOrders };

// A random quantised weight, written one element after another in the order of its file.
class Stored {
 public:
  Stored(std::mt19937& random, int64_t matrices, int64_t rows, int64_t cols)
      : expected(matrices * rows, cols), random_(random) {
    const Code code = pick({Code::e4m3, Code::e2m1, Code::int8, Code::uint8, Code::uint4});
    stored_.matrix_rows = rows;
    stored_.block_rows = pick<int64_t>({1, 1, 5, 16, rows});
    stored_.block_cols = pick<int64_t>({1, 7, 16, 32, cols});
    stored_.zero_offset = pick({0.0F, 1.0F, 8.0F});
    stored_.factor = pick({0x1p-6F, 0x1p-7F});
    const int64_t each = ceil_div(rows, stored_.block_rows);
    const int64_t groups = ceil_div(cols, stored_.block_cols);
    const Table codes = write(stored_.codes, code, expected.rows, cols);
    const Table scales = write(stored_.scales, pick({Code::f32, Code::bf16, Code::f16, Code::e8m0}),
                               matrices * each, groups);
    const Table zeros = pick({true, false}) ? write(stored_.zeros, code, scales.rows, groups)
                                            : Table(scales.rows, groups);
    for (int64_t col = 0; col < cols; ++col)
      groups_.push_back(static_cast<int32_t>(col / stored_.block_cols));
    if (pick({true, false, false})) {
      std::shuffle(groups_.begin(), groups_.end(), random);
      stored_.groups = {std::as_bytes(std::span(groups_)).data(), 4 * cols};
    }
    expected = reference::tabulate(expected.rows, cols, [&](int64_t row, int64_t col) {
      const int64_t block = row / rows * each + row % rows / stored_.block_rows;
      return (codes(row, col) - zeros(block, groups_[col]) - stored_.zero_offset) *
             scales(block, groups_[col]) * stored_.factor;
    });
  }

  Weight weight() const {
    return {.rows = expected.rows, .cols = expected.cols, .quantisation = &stored_};
  }

  Table expected;

 private:
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  // Finite, and of a size that fp16 holds.
  uint32_t random_bits(Code code) {
    if (code == Code::e8m0) return 125 + random_() % 4;
    if (code == Code::e4m3) return random_() & 0xDF;
    if (bits_of(code) <= 8) return random_() % (1U << bits_of(code));
    const float value = static_cast<float>(random_() % 64 + 1) / 32;
    uint32_t bits = 0;
    convert(&value, Dtype::f32, &bits, dtype_of(code).value_or(Dtype::f32), 1);
    return bits;
  }

  Table write(Plane& plane, Code code, int64_t rows, int64_t cols) {
    const int bits = bits_of(code);
    const int64_t word = 32 / bits;
    const int run_bits = std::countr_zero(static_cast<uint64_t>(word));
    Table values(round_up(rows, word), round_up(cols, word));
    // The first byte leaves the rest misaligned.
    std::vector<uint8_t>& file = files_.emplace_back(1);
    int64_t written = 0;
    const auto put = [&](int64_t row, int64_t col) {
      const uint32_t drawn = random_bits(code);
      values(row, col) = value_of(code, drawn);
      for (int bit = 0; bit < bits; ++bit, ++written) {
        if (written % 8 == 0) file.push_back(0);
        file.back() |= (drawn >> bit & 1) << written % 8;
      }
    };
    const auto each = [](int64_t count, int64_t step, const std::function<void(int64_t)>& visit) {
      for (int64_t i = 0; i < count; i += step) visit(i);
    };
    const auto order = static_cast<Order>(random_() % (bits > 8 ? kAwq : kOrders));
    if (order == kRowMajor) {
      each(rows * cols, 1, [&](int64_t i) { put(i / cols, i % cols); });
      plane = {.rows = {cols}};
    } else if (order == kWordsOfColumns) {
      each(cols, word, [&](int64_t col) {
        each(rows * word, 1, [&](int64_t i) { put(i / word, col + i % word); });
      });
      plane = {.rows = {word}, .cols = {rows * word, run_bits}};
    } else if (order == kWordsOfRows) {
      each(rows, word, [&](int64_t row) {
        each(cols * word, 1, [&](int64_t i) { put(row + i % word, i / word); });
      });
      plane = {.rows = {cols * word, run_bits}, .cols = {word}};
    } else {
      each(cols * values.rows, word, [&](int64_t i) {
        for (const int64_t within : {0, 2, 4, 6, 1, 3, 5, 7}) {
          if (within < word) put(i % values.rows + within, i / values.rows);
        }
      });
      plane = {.rows = {word, run_bits, true}, .cols = {values.rows}};
    }
    plane.data = reinterpret_cast<const std::byte*>(file.data()) + 1;
    plane.bytes = std::ssize(file) - 1;
    plane.code = code;
    return reference::tabulate(rows, cols, [&](int64_t r, int64_t c) { return values(r, c); });
  }

  std::mt19937& random_;
  Quantisation stored_;
  std::deque<std::vector<uint8_t>> files_;
  std::vector<int32_t> groups_;
};

int64_t between(int64_t least, int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

TEST(Expansion, AnyTileOfAnyLayoutHasTheValuesThatWereWritten) {
  expect_property([](uint32_t seed) {
    std::mt19937 random(seed);
    const int64_t matrices = between(1, 3);
    const int64_t height = between(1, 40);
    const Stored stored(random, matrices, height, between(1, 70));
    const Table& all = stored.expected;
    cpu::Range rows{between(0, all.rows - 1)};
    cpu::Range cols{between(0, all.cols - 1)};
    rows.end = between(rows.begin + 1, all.rows);
    cols.end = between(cols.begin + 1, all.cols);
    // The last column must stay as it is.
    Table found(rows.size(), cols.size() + 1);
    cpu::expand(stored.weight(), rows, cols, found.values.data(), found.cols);
    RC_ASSERT(all_close(found.values,
                        reference::tabulate(found.rows, found.cols,
                                            [&](int64_t r, int64_t c) {
                                              return c < cols.size()
                                                         ? all(rows.begin + r, cols.begin + c)
                                                         : 0;
                                            })
                            .values,
                        1e-6));
  });
}

TEST(Expansion, APartOfAStackIsRegroupedAndCutAsItsValuesWouldBe) {
  expect_property([](uint32_t seed) {
    std::mt19937 random(seed);
    const int64_t heads = between(1, 4);
    const int64_t pieces = between(2, 3);
    const int64_t run = between(1, 5);
    const int64_t rows = heads * pieces * run;
    const Stored stored(random, 3, rows, 9);
    const Weight second = regrouped(stored.weight().slice(rows, rows), heads, pieces);
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const Table expected = reference::tabulate(heads * run, 9, [&](int64_t row, int64_t col) {
        return stored.expected(rows + (row / run * pieces + piece) * run + row % run, col);
      });
      std::vector<float> found(expected.values.size());
      cpu::expand(second.slice(piece * heads * run, heads * run), {0, heads * run}, {0, 9},
                  found.data(), 9);
      RC_ASSERT(all_close(found, expected.values, 1e-6));
    }
  });
}

class Quantised : public TargetTest {};

// Several tiles on either backend, in either direction, and none that is whole.
TEST_P(Quantised, ProductsAndEmbeddingsAreThoseOfTheExpandedWeight) {
  constexpr int64_t kRows = 5;
  for (const auto& [rows, cols] : {std::pair{201, 75}, {70, 131}, {14, 650}, {99, 99}, {8, 8}}) {
    const Stored stored(random_, 2, rows, cols);
    const Table table = stored.expected.slice(3, 2 * rows - 3);
    const Weight packed = stage_->weight(stored.weight().slice(3, table.rows));
    backend_->reserve({1, kBlockRows, 1, table.rows, {}, 0, 0, packed.elements()});

    const Table in = random(kRows, cols);
    const Table bias = random(1, table.rows);
    const Matrix out = stage_->operand(kRows, table.rows);
    backend_->linear(operand(in), {packed, weight(bias)}, out);
    EXPECT_TRUE(holds(out, reference::linear(in, table, bias))) << rows;

    const Table back = random(kRows, table.rows);
    const Table turned =
        reference::tabulate(cols, table.rows, [&](int64_t r, int64_t c) { return table(c, r); });
    const Matrix sum = floats(in);
    backend_->add_linear(operand(back), {packed, {}, true}, sum);
    EXPECT_TRUE(holds(sum, reference::add(in, reference::linear(back, turned, {0, 0})))) << rows;

    const std::vector<Token> tokens = random_tokens(kRows, table.rows);
    backend_->embed(packed, 2, stage_->array(tokens), sum);
    const Table rows_chosen = reference::embed(table, tokens);
    EXPECT_TRUE(holds(sum, reference::add(rows_chosen, rows_chosen), kFp32Tolerance)) << rows;
  }
}

INSTANTIATE_TEST_SUITE_P(, Quantised, testing::ValuesIn(all_targets()), target_name);

class QuantisedStore : public TargetTest {};

TEST_P(QuantisedStore, KeepsOnePackedCopyOfAStackAndStreamsItUnchanged) {
  const std::array<Stored, 3> layers = {Stored(random_, 4, 32, 64), Stored(random_, 4, 32, 64),
                                        Stored(random_, 4, 32, 64)};
  WeightGroups weights;
  int64_t stored_bytes = 0;
  for (const Stored& layer : layers) {
    weights.layers.push_back({layer.weight().slice(0, 64), layer.weight().slice(64, 64)});
    for (const auto plane : kPlanes)
      stored_bytes += round_up((layer.weight().quantisation->*plane).bytes, 256);
  }
  EXPECT_EQ(backend_->weight_bytes(weights, 3), stored_bytes);

  const auto store = backend_->load(weights, 0);
  const Matrix out = stage_->matrix(1, 64, Dtype::f32);
  const Token* token = stage_->array(std::vector<Token>{5});
  for (const int64_t index : {0, 1, 2, 2, 1, 0, 0, 1, 2, 0}) {
    backend_->embed(store->layer(index)[1], 1, token, out);
    EXPECT_TRUE(holds(out, layers[index].expected.slice(64 + 5, 1), kFp32Tolerance)) << index;
  }
}

INSTANTIATE_TEST_SUITE_P(, QuantisedStore, testing::ValuesIn(cuda_targets()), target_name);

}  // namespace
}  // namespace ropesearch
