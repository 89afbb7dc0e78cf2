// What branches ask of a backend's attention, against a plain loop over each branch alone.
#include <gmock/gmock.h>
#include <tbb/task_arena.h>

#include "tests/kernels/targets.h"

namespace ropesearch {
namespace {

constexpr int64_t kChunkRows = 512;

class Branches : public TargetTest {
 protected:
  // Each branch is where it leaves, and its rows.
  void lay_out(const std::vector<std::pair<int64_t, int64_t>>& branches) {
    rows_.clear();
    for (const auto& [at, count] : branches) {
      for (int64_t i = 0; i < count; ++i) rows_.push_back({at, at + i, 0});
    }
  }

  // The position that a query gives a key, or -1 for a key that is not of its sequence so far.
  int64_t position_of(int64_t key, int64_t query) const {
    const BranchRow& own = rows_[query - context_];
    if (key < context_) return key < own.at ? key : -1;
    const int64_t position = own.position - (query - key);
    return position >= own.at ? position : -1;
  }

  void check_attention(int64_t window, int64_t chunk = 0, bool dual = false) {
    AttentionShape shape{4, 2, 24, 0, 0.2F, 0, 16};
    const int64_t count = std::ssize(rows_);
    const Table keys = random(context_ + count, 48);
    const Table values = random(keys.rows, 32);
    // Each head is aimed at a key on an edge of what its query sees.
    const Table queries = reference::tabulate(count, 96, [&](int64_t row, int64_t col) {
      const auto [at, position, point] = rows_[row];
      const int64_t start = context_ + row - (position - at);
      const std::array edges{at - 1,
                             at,
                             start - 1,
                             start,
                             context_ + row + 1,
                             position - window,
                             position - window + 1};
      const int64_t key =
          std::clamp<int64_t>(edges[(row + col / 24) % edges.size()], 0, keys.rows - 1);
      return 2 * keys(key, col / 48 * 24 + col % 24);
    });
    const std::array<Table, 3> by_reach{queries, random(count, 96, 2), random(count, 96, 2)};
    const Table expected =
        reference::attend(shape, queries, keys, values, [&](int64_t query, int64_t key) {
          const int64_t own = rows_[query - context_].position;
          const int64_t position = position_of(key, query);
          const int64_t apart = chunk > 0 ? own / chunk - position / chunk : 0;
          const bool hidden =
              position < 0 || (window > 0 && own - position >= window) || (apart > 0 && !dual);
          return hidden ? nullptr : &by_reach[std::min<int64_t>(apart, 2)];
        });
    shape.window = window;
    KeyMask mask =
        dual ? KeyMask{chunk, operand(by_reach[1]), operand(by_reach[2])} : KeyMask{chunk};
    mask.branches = stage_->branch_rows(rows_);
    const Matrix out = stage_->operand(count, 64);
    backend_->reserve({keys.rows, kChunkRows, 1, 1, shape});
    backend_->attend(shape, mask, operand(queries), operand(keys), operand(values), out);
    EXPECT_TRUE(holds(out, expected)) << "window " << window << ", chunk " << chunk;
    attended_ = backend_->read(out);
  }

  // Sums over every query and key that meet, as the chain rule gives them.
  std::array<Table, 4> expected_gradients(const AttentionShape& shape, const Table& queries,
                                          const Table& keys, const Table& values,
                                          const Table& d_out, const Table& times,
                                          const std::function<bool(int64_t, int64_t)>& sees) const {
    const int64_t dim = shape.head_dim;
    const int64_t width = shape.value_dim();
    Table d_queries(queries.rows, queries.cols), moments = d_queries;
    Table d_keys(keys.rows, keys.cols), d_values(keys.rows, values.cols);
    for (int64_t index = 0; index < queries.rows * shape.heads; ++index) {
      const int64_t q = index / shape.heads;
      const int64_t head = index % shape.heads;
      const int64_t kv = head * shape.kv_heads / shape.heads;
      std::vector<double> weights(keys.rows), slopes(keys.rows), d_weights(keys.rows);
      double total = 0;
      double mean = 0;
      for (int64_t k = 0; k <= context_ + q; ++k) {
        if (!sees(q, k)) continue;
        double score = 0;
        for (int64_t i = 0; i < dim; ++i)
          score += shape.scale * queries(q, head * dim + i) * keys(k, kv * dim + i);
        for (int64_t i = 0; i < width; ++i)
          d_weights[k] += d_out(q, head * width + i) * values(k, kv * width + i);
        slopes[k] = shape.scale / (shape.cap > 0 ? std::pow(std::cosh(score / shape.cap), 2) : 1);
        total += weights[k] =
            std::exp(shape.cap > 0 ? shape.cap * std::tanh(score / shape.cap) : score);
        mean += weights[k] * d_weights[k];
      }
      for (int64_t k = 0; k <= context_ + q; ++k) {
        const double weight = weights[k] / total;
        const double d_score = weight * (d_weights[k] - mean / total) * slopes[k];
        const double apart = times(0, context_ + q) - times(0, k);
        for (int64_t i = 0; i < dim; ++i) {
          d_queries(q, head * dim + i) += static_cast<float>(d_score * keys(k, kv * dim + i));
          moments(q, head * dim + i) += static_cast<float>(d_score * apart * keys(k, kv * dim + i));
          d_keys(k, kv * dim + i) += static_cast<float>(d_score * queries(q, head * dim + i));
        }
        for (int64_t i = 0; i < width; ++i)
          d_values(k, kv * width + i) += static_cast<float>(weight * d_out(q, head * width + i));
      }
    }
    return {d_queries, moments, d_keys.slice(context_, queries.rows),
            d_values.slice(context_, queries.rows)};
  }

  // A `sparse` query sees its own key and a random half of the others, and the queries come in two
  // calls.
  void check_gradients(int64_t window, int64_t chunk, float cap, bool sparse) {
    const AttentionShape shape{4, 2, 24, window, 0.2F, cap, 16};
    const int64_t count = std::ssize(rows_);
    const Table queries = random(count, 96, 2);
    const Table keys = random(context_ + count, 48);
    const Table values = random(keys.rows, 32);
    const Table d_out = random(count, 64);
    const Table times = random(1, round_up(keys.rows, kBlockRows));
    const Table chosen = reference::tabulate(count, times.cols, [&](int64_t row, int64_t key) {
      return !sparse || key == context_ + row || random_() % 2 == 0;
    });
    const std::array expected = expected_gradients(
        shape, queries, keys, values, d_out, times, [&](int64_t row, int64_t key) {
          const int64_t own = rows_[row].position;
          const int64_t position = position_of(key, context_ + row);
          return position >= 0 && (window == 0 || own - position < window) &&
                 (chunk == 0 || own / chunk == position / chunk) && chosen(row, key) > 0;
        });

    const KeyMask mask{.chunk = chunk,
                       .chosen = sparse ? floats(chosen) : Matrix{},
                       .branches = stage_->branch_rows(rows_)};
    const AttentionGradients all{.queries = operand(queries),
                                 .keys = operand(keys),
                                 .values = operand(values),
                                 .attended = stage_->operand(count, 64),
                                 .log_sums = stage_->matrix(count, shape.heads, Dtype::f32),
                                 .d_attended = operand(d_out),
                                 .d_queries = floats({count, 96}),
                                 .d_keys = floats({count, 48}),
                                 .d_values = floats({count, 32}),
                                 .moments = floats({count, 96}),
                                 .times = stage_->array(times.values)};
    backend_->reserve({keys.rows, kChunkRows, 1, 1, shape, 0, kChunkRows});
    backend_->attend(shape, mask, all.queries, all.keys, all.values, all.attended, all.log_sums);
    for (int64_t row = 0, end = sparse ? kBlockRows : count; row < count; row = end, end = count) {
      AttentionGradients part = all;
      for (Matrix* own : {&part.queries, &part.attended, &part.log_sums, &part.d_attended,
                          &part.d_queries, &part.moments}) {
        *own = own->slice(row, end - row);
      }
      part.keys.rows = part.values.rows = context_ + end;
      part.d_keys.rows = part.d_values.rows = end;
      backend_->attend_backward(shape, mask.slice(row, end - row), part);
    }
    const std::array found{all.d_queries, all.moments, all.d_keys, all.d_values};
    for (size_t i = 0; i < found.size(); ++i) {
      // A short branch at the start has gradients far above the others', and errors to match.
      EXPECT_TRUE(holds(found[i], expected[i], 4 * tolerance()))
          << "gradient " << i << ", window " << window << ", chunk " << chunk;
    }
  }

  void spread() {
    lay_out({{0, 5}, {1, 1}, {63, 3}, {64, 70}, {200, 9}, {200, 45}, {319, 4}, {320, 11}});
  }

  int64_t context_ = 5 * kBlockRows;
  std::vector<BranchRow> rows_;
  std::vector<float> attended_;
};

TEST_P(Branches, SeeTheContextSoFarAndTheirOwnRows) {
  spread();
  for (const int64_t window : {0, 1, 37, 200}) check_attention(window);
}

TEST_P(Branches, KeepToChunksOfPositions) {
  spread();
  for (const int64_t chunk : {37, 64}) {
    check_attention(0, chunk);
    check_attention(0, chunk, true);
  }
}

TEST_P(Branches, GiveFusedAttentionTheKeysThatTheyShare) {
  lay_out({{300, 40}, {300, 24}, {320, 7}});
  check_attention(0);
  check_attention(250);
  if (host_device_ == nullptr || !GetParam().fused) return;
  std::vector<int64_t> keys;
  for (const cuda::FusedProblem& problem : host_device_->fused_problems)
    keys.push_back(problem.keys.sizes[2]);
  // Whole multiples of 64: up to 300 and 320, and under the window from 90 and 77 on.
  EXPECT_THAT(keys, testing::ElementsAre(256, 320, 128, 192));
}

TEST_P(Branches, GiveTheSameBitsWhereThreadsSplitTheKeys) {
  context_ = 66 * kBlockRows;
  lay_out({{0, 1}, {2047, 2}, {2048, 2}, {2049, 2}, {4097, 2}, {context_, 3}});
  for (const int64_t window : {0, 2100}) {
    const auto on_threads = [&](int count) {
      random_.seed(1);
      tbb::task_arena(count).execute([&] { check_attention(window); });
      return attended_;
    };
    EXPECT_EQ(on_threads(1), on_threads(2));
  }
  check_attention(0, 1500, true);
}

TEST_P(Branches, TakeWiderTilesOfKeysWhereTheyAreFew) {
  if (GetParam().kind == Target::cpu) GTEST_SKIP() << "it has no launches";
  lay_out({{3, 4}, {200, 9}, {320, 11}});
  const auto launches = [&](int64_t tile_queries) {
    stage_.reset();
    backend_ = make_backend({.queries = tile_queries, .keys = 64});
    stage_ = std::make_unique<Staging>(*backend_);
    if (host_device_ != nullptr) host_device_->trace.clear();
    check_attention(0);
    check_gradients(0, 0, 0, false);
    return host_device_ == nullptr ? 0 : std::ranges::count(host_device_->trace, 'k');
  };
  const int64_t narrow = launches(64);
  EXPECT_LE(2 * launches(512), narrow);
}

TEST_P(Branches, HaveGradientsForTheirQueriesAndTheirOwnKeysAndValues) {
  spread();
  check_gradients(0, 0, 0, false);
  check_gradients(37, 0, 0, false);
  check_gradients(0, 37, 2, false);
  check_gradients(0, 0, 0, true);
}

INSTANTIATE_TEST_SUITE_P(, Branches, testing::ValuesIn(all_targets()), target_name);

}  // namespace
}  // namespace ropesearch
