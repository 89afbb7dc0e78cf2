// What a request costs in pass equivalents: its arithmetic over that of one plain pass at the
// target length.
#pragma once

#include "eval/model/size.h"
#include "eval/pass/request.h"

namespace ropesearch {

class Costs {
 public:
  // `head` is the output projection's weights, as a count.
  Costs(const ModelSize& size, int64_t head, int64_t target_length);

  double pass_flops() const { return pass_flops_; }

  // The same, where each sweep through the weights costs so much more, however few its rows.
  // `read` and `pass` then include one, and the others none.
  Costs with_sweeps_at(double cost) const;
  double sweeps(int64_t count) const { return static_cast<double>(count) * sweep_; }

  // The same, where `kept_rows` are so many times as dear without a gradient, and with one.
  Costs with_kept_rows_at(double forward, double gradient) const;

  // Reading a context to keep it, and scoring all of one.
  double read(int64_t length) const;
  double pass(int64_t length) const;
  // Branch rows, the first of them at `at`, one after another.
  double rows(int64_t at, int64_t count, bool gradient = false, bool reference = false) const;
  // The same, if none lies past `length`.
  double rows_within(int64_t length, int64_t count) const;
  // Rows of a kept context, all at one position.
  double kept_rows(int64_t at, int64_t count, bool gradient, bool reference = false) const;

  // A kept context counts in a request that has no branches, and in no other. The result is a whole
  // multiple of 2^-24, so that a sum of them does not depend on its order.
  double of(const PassInput& input) const;

 private:
  ModelSize size_;
  double head_flops_;
  double pass_flops_;
  double sweep_ = 0;
  double kept_slowdown_ = 1;
  double gradient_slowdown_ = 1;
};

// Those that go through the model, by the same rule.
int64_t tokens_run(const PassInput& input);

}  // namespace ropesearch
