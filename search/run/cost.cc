#include "search/run/cost.h"

#include <cmath>

namespace ropesearch {
namespace {

// With a gradient, a row's products run forward, run again to give back their inputs, and run
// backward. Its attention takes four products backward for its two forward.
constexpr double kWithGradient = 3;
constexpr double kGrain = 1 << 24;

bool only_branches_run(const PassInput& input) {
  return input.context.kept_under && !input.branches.empty();
}

double prefill_flops(const ModelSize& size, int64_t length) {
  return length > 0 ? size.prefill_flops(length) : 0;
}

}  // namespace

Costs::Costs(const ModelSize& size, int64_t head, int64_t target_length)
    : size_(size),
      head_flops_(2 * static_cast<double>(head)),
      pass_flops_(size.prefill_flops(target_length) +
                  head_flops_ * static_cast<double>(target_length)) {}

Costs Costs::with_sweeps_at(double cost) const {
  Costs costs = *this;
  costs.sweep_ = cost;
  return costs;
}

Costs Costs::with_kept_rows_at(double forward, double gradient) const {
  Costs costs = *this;
  costs.kept_slowdown_ = forward;
  costs.gradient_slowdown_ = gradient;
  return costs;
}

double Costs::read(int64_t length) const {
  return prefill_flops(size_, length) / pass_flops_ + sweep_;
}

double Costs::pass(int64_t length) const { return rows(0, length) + sweep_; }

double Costs::rows(int64_t at, int64_t count, bool gradient, bool reference) const {
  const double forward =
      read(at + count) - read(at) + head_flops_ * static_cast<double>(count) / pass_flops_;
  return forward * ((gradient ? kWithGradient : 1) + (reference ? 1 : 0));
}

double Costs::rows_within(int64_t length, int64_t count) const {
  return static_cast<double>(count) * rows(length - 1, 1);
}

double Costs::kept_rows(int64_t at, int64_t count, bool gradient, bool reference) const {
  return static_cast<double>(count) * rows(at, 1, gradient, reference) *
         (gradient ? gradient_slowdown_ : kept_slowdown_);
}

double Costs::of(const PassInput& input) const {
  double passes = 0;
  if (!only_branches_run(input)) {
    const int64_t length = std::ssize(input.context.tokens);
    const int64_t first = input.first_scored();
    passes = read(first) + rows(first, length - first) + (input.reference ? read(length) : 0);
  }
  for (const Branch& branch : input.branches) {
    passes += rows(branch.at, std::ssize(branch.tokens) - 1, input.outputs.gradient,
                   input.reference.has_value());
  }
  return std::round(passes * kGrain) / kGrain;
}

int64_t tokens_run(const PassInput& input) {
  return input.tokens() - (only_branches_run(input) ? std::ssize(input.context.tokens) : 0);
}

}  // namespace ropesearch
