// What experts and latent, chunked, sparse and linear attention ask of a backend, against plain
// loops.
#include "tests/kernels/targets.h"

namespace ropesearch {
namespace {

using reference::tabulate;

double logistic(double x) { return (1 + std::tanh(x / 2)) / 2; }

class Mixing : public TargetTest {
 protected:
  static constexpr AttentionShape kShape{4, 2, 24, 0, 0.2F, 0, 16};
  static constexpr int64_t kKeys = 331;
  static constexpr int64_t kQueries = 203;
  static constexpr int64_t kFirstQuery = kKeys - kQueries;

  void check_attention(const KeyMask& mask, const reference::QueriesFor& queries_for) {
    const Matrix out = stage_->operand(kQueries, kShape.heads * kShape.value_dim());
    backend_->reserve({kKeys, round_up(kQueries, kBlockRows), 1, 1, kShape});
    backend_->attend(kShape, mask, operand(queries_), operand(keys_), operand(values_), out);
    EXPECT_TRUE(holds(out, reference::attend(kShape, queries_, keys_, values_, queries_for)));
  }

  // The rule of operands.h, with the state as a plain matrix for each head.
  static Table recur(const Table& queries, const Table& keys, const Table& values,
                     const Table& decays, const Table* strengths, int64_t key_heads) {
    const int64_t dim = keys.cols / key_heads;
    Table out(values.rows, values.cols);
    for (int64_t col = 0; col < values.cols; ++col) {
      const int64_t head = col * decays.cols / values.cols;
      const int64_t first = head * key_heads / decays.cols * dim;
      std::vector<double> state(dim);
      for (int64_t t = 0; t < values.rows; ++t) {
        double known = 0;
        for (int64_t i = 0; i < dim; ++i)
          known += (state[i] *= decays(t, head)) * keys(t, first + i);
        const double news = strengths == nullptr
                                ? values(t, col)
                                : (values(t, col) - known) * logistic((*strengths)(t, head));
        double sum = 0;
        for (int64_t i = 0; i < dim; ++i)
          sum += (state[i] += keys(t, first + i) * news) * queries(t, first + i);
        out(t, col) = static_cast<float>(sum);
      }
    }
    return out;
  }

  const Table keys_ = random(kKeys, 48);
  const Table values_ = random(kKeys, 32);
  const Table queries_ = aimed_queries(kShape, keys_, kQueries);
};

TEST_P(Mixing, ValuesMayBeNarrowerThanKeys) { check_attention({}, {}); }

TEST_P(Mixing, AQuerySeesOnlyItsOwnChunk) {
  for (const int64_t chunk : {1, 37, 128, 150}) {
    check_attention({chunk}, [&](int64_t query, int64_t key) {
      return query / chunk == key / chunk ? &queries_ : nullptr;
    });
  }
}

TEST_P(Mixing, DualChunksMeetOtherQueriesUnderOneSoftmax) {
  const Table before = random(kQueries, queries_.cols, 2);
  const Table earlier = random(kQueries, queries_.cols, 2);
  for (const int64_t chunk : {1, 37, 64, 150}) {
    check_attention({chunk, operand(before), operand(earlier)}, [&](int64_t query, int64_t key) {
      const int64_t apart = query / chunk - key / chunk;
      return apart == 0 ? &queries_ : apart == 1 ? &before : &earlier;
    });
  }
}

TEST_P(Mixing, AQuerySeesOnlyItsChosenKeysThoughWholeTilesHaveNone) {
  const auto is_chosen = [](int64_t query, int64_t key) {
    return key == query * 7 % 120 || (query % 3 == 0 && key % 5 == 0 && key <= query);
  };
  const Table chosen = tabulate(kQueries, round_up(kKeys, kBlockRows), [&](int64_t r, int64_t key) {
    return is_chosen(kFirstQuery + r, key);
  });
  check_attention({.chosen = floats(chosen)}, [&](int64_t query, int64_t key) {
    return is_chosen(query, key) ? &queries_ : nullptr;
  });
}

// These scores are exact in fp32, and many tie at zero.
TEST_P(Mixing, TheIndexKeepsTheBestKeysAndTheLaterOfEquals) {
  constexpr int64_t kHeads = 3;
  constexpr int64_t kDim = 10;
  const Table queries = random(kQueries, kHeads * kDim);
  const Table weights = random(kQueries, kHeads);
  const Table keys = random(kKeys, kDim);
  const Table scores = tabulate(kQueries, kKeys, [&](int64_t r, int64_t key) {
    double sum = 0;
    for (int64_t h = 0; h < kHeads; ++h) {
      double product = 0;
      for (int64_t i = 0; i < kDim; ++i) product += queries(r, h * kDim + i) * keys(key, i);
      sum += weights(r, h) * std::max(product, 0.0);
    }
    return sum;
  });
  const Matrix chosen = stage_->matrix(kQueries, round_up(kKeys, kBlockRows), Dtype::f32);
  const Table places = tabulate(kQueries, chosen.cols, [&](int64_t r, int64_t key) {
    if (key > kFirstQuery + r) return HUGE_VAL;
    double ahead = 0;
    for (int64_t other = 0; other <= kFirstQuery + r; ++other) {
      if (std::pair{scores(r, other), other} > std::pair{scores(r, key), key}) ++ahead;
    }
    return ahead;
  });
  backend_->reserve({kKeys, round_up(kQueries, kBlockRows), 1, 1, {}, kHeads});
  for (const int kept : {1, 150}) {
    backend_->choose_keys({operand(queries), floats(weights), operand(keys), kept}, chosen);
    EXPECT_EQ(backend_->read(chosen),
              reference::map(places, [&](double place) { return place < kept; }).values);
  }
}

TEST_P(Mixing, AdjacentPairsTurnAfterAHeadsPlainColumns) {
  const Table table = random(67, 10);
  const Table x = random(67, 51);
  const Matrix turned = operand(x);
  backend_->rotate(floats(table), {17, 7, true}, turned);
  EXPECT_TRUE(holds(turned, tabulate(67, 51, [&](int64_t r, int64_t c) {
                      const int64_t i = c % 17 - 7;
                      if (i < 0) return x(r, c);
                      return x(r, c) * table(r, i / 2) +
                             (i % 2 == 0 ? -x(r, c + 1) : x(r, c - 1)) * table(r, 5 + i / 2);
                    })));
}

TEST_P(Mixing, ATransposedWeightGivesTheSameProduct) {
  const Table in = random(77, 37);
  const Table stored = random(37, 203);
  const Table usual = tabulate(203, 37, [&](int64_t r, int64_t c) { return stored(c, r); });
  const Matrix out = stage_->matrix(77, 203, Dtype::f32);
  backend_->linear(operand(in), {weight(stored), {}, true}, out);
  EXPECT_TRUE(holds(out, reference::linear(in, usual, {0, 0}), kFp32Tolerance));
}

TEST_P(Mixing, RowsGoOutWeightedAndComeBackSummed) {
  const Table in = random(150, 13);
  const Table weights = random(1, 70);
  std::vector<int32_t> rows(70);
  for (int i = 0; i < 70; ++i) rows[i] = 2 * i + 1;
  const RowList list{stage_->array(rows), stage_->array(weights.values)};
  const Matrix gathered = stage_->matrix(70, 13, Dtype::f32);
  backend_->gather_rows(operand(in), list, gathered);
  const Matrix sums = floats(in);
  backend_->scale(0.5F, sums);
  backend_->add_rows(gathered, list, sums);
  EXPECT_TRUE(holds(sums,
                    tabulate(150, 13,
                             [&](int64_t r, int64_t c) {
                               return in(r, c) * (r % 2 == 1 && r < 140
                                                      ? 0.5 + std::pow(weights(0, r / 2), 2)
                                                      : 0.5);
                             }),
                    kFp32Tolerance));
}

TEST_P(Mixing, SharedColumnsReachEveryHeadAndAGateEveryColumn) {
  const Table from = random(77, 12);
  const Table to = random(77, 39);
  const Table gate = random(77, 1);
  const Matrix x = operand(to);
  backend_->copy_columns(3, 9, {floats(from), 2}, {x, 4, 13});
  backend_->multiply(floats(gate), Activation::sigmoid, x);
  EXPECT_TRUE(holds(x, tabulate(77, 39, [&](int64_t r, int64_t c) {
                      return (c % 13 < 4 ? to(r, c) : from(r, c % 13 - 2)) * logistic(gate(r, 0));
                    })));
}

TEST_P(Mixing, AConvolutionReachesIntoTheBlockBefore) {
  const Table in = random(203, 11);
  const Table taps = random(11, 4);
  const Matrix all = floats(in);
  const Matrix out = stage_->matrix(203, 11, Dtype::f32);
  backend_->convolve(all.slice(0, 128), {{}, weight(taps)}, out.slice(0, 128));
  backend_->convolve(all.slice(128, 75), {all.slice(64, 64), weight(taps)}, out.slice(128, 75));
  EXPECT_TRUE(holds(out,
                    tabulate(203, 11,
                             [&](int64_t r, int64_t c) {
                               double sum = 0;
                               for (int64_t back = 0; back < 4 && back <= r; ++back)
                                 sum += taps(c, 3 - back) * in(r - back, c);
                               return sum * logistic(sum);
                             }),
                    kFp32Tolerance));
}

TEST_P(Mixing, ARecurrenceCarriesItsStateFromCallToCall) {
  constexpr int64_t kHeads = 4;
  constexpr int64_t kValueDim = 19;
  const std::vector<float> rates = {0.01F, 0.1F, 1, 30};
  const Table values = random(150, kHeads * kValueDim);
  const Table steps = random(150, kHeads, 4);
  const Table strengths = random(150, kHeads, 4);
  for (const int64_t dim : {int64_t{11}, kMaxRecurrentKeyDim}) {
    const Table queries = random(150, 2 * dim);
    const Table keys = random(150, 2 * dim, 0.125F);
    for (const bool gated : {false, true}) {
      float* state =
          stage_->array(std::vector<float>(Recurrence::state_floats(kHeads, dim, kValueDim), NAN));
      const Matrix out = stage_->matrix(150, values.cols, Dtype::f32);
      for (const int64_t first : {0, 64}) {
        const int64_t rows = first == 0 ? 64 : 86;
        const auto part = [&](const Table& of) { return floats(of.slice(first, rows)); };
        backend_->recur(
            {kHeads, 2, part(queries), part(keys), part(values), gated ? part(steps) : Matrix{},
             gated ? part(strengths) : Matrix{}, stage_->array(rates), state, first == 0},
            out.slice(first, rows));
      }
      const Table decays = tabulate(150, kHeads, [&](int64_t t, int64_t h) {
        return std::pow(gated ? 1 + std::exp(steps(t, h)) : std::numbers::e, -rates[h]);
      });
      EXPECT_TRUE(holds(out, recur(queries, keys, values, decays, gated ? &strengths : nullptr, 2),
                        kFp32Tolerance));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Mixing, testing::ValuesIn(all_targets()), target_name);

}  // namespace
}  // namespace ropesearch
