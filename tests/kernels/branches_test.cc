// What branches ask of a backend's attention, against a plain loop over each branch alone.
#include <gmock/gmock.h>

#include "tests/kernels/targets.h"

namespace ropesearch {
namespace {

class Branches : public TargetTest {
 protected:
  static constexpr int64_t kContext = 5 * kBlockRows;

  // Each branch is where it leaves, and its rows.
  void lay_out(const std::vector<std::pair<int64_t, int64_t>>& branches) {
    rows_.clear();
    for (const auto& [at, count] : branches) {
      for (int64_t i = 0; i < count; ++i) rows_.push_back({at, at + i, 0});
    }
  }

  // The position that a query gives a key, or -1 for a key that is not of its sequence so far.
  int64_t position_of(int64_t key, int64_t query) const {
    const BranchRow& own = rows_[query - kContext];
    if (key < kContext) return key < own.at ? key : -1;
    const int64_t position = own.position - (query - key);
    return position >= own.at ? position : -1;
  }

  void check_attention(int64_t window, int64_t chunk = 0, bool dual = false) {
    AttentionShape shape{4, 2, 24, 0, 0.2F, 0, 16};
    const int64_t count = std::ssize(rows_);
    const Table keys = random(kContext + count, 48);
    const Table values = random(keys.rows, 32);
    // Each head is aimed at a key on an edge of what its query sees.
    const Table queries = reference::tabulate(count, 96, [&](int64_t row, int64_t col) {
      const auto [at, position, point] = rows_[row];
      const int64_t start = kContext + row - (position - at);
      const std::array edges{at - 1,
                             at,
                             start - 1,
                             start,
                             kContext + row + 1,
                             position - window,
                             position - window + 1};
      const int64_t key =
          std::clamp<int64_t>(edges[(row + col / 24) % edges.size()], 0, keys.rows - 1);
      return 2 * keys(key, col / 48 * 24 + col % 24);
    });
    const std::array<Table, 3> by_reach{queries, random(count, 96, 2), random(count, 96, 2)};
    const Table expected =
        reference::attend(shape, queries, keys, values, [&](int64_t query, int64_t key) {
          const int64_t own = rows_[query - kContext].position;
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
    backend_->reserve({keys.rows, round_up(count, kBlockRows), 1, 1, shape});
    backend_->attend(shape, mask, operand(queries), operand(keys), operand(values), out);
    EXPECT_TRUE(holds(out, expected)) << "window " << window << ", chunk " << chunk;
  }

  void spread() {
    lay_out({{0, 5}, {1, 1}, {63, 3}, {64, 70}, {200, 9}, {200, 45}, {319, 4}, {320, 11}});
  }

  std::vector<BranchRow> rows_;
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

INSTANTIATE_TEST_SUITE_P(, Branches, testing::ValuesIn(all_targets()), target_name);

}  // namespace
}  // namespace ropesearch
