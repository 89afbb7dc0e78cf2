// Minimises a noisy loss while a noisy cost stays within a limit: Adam (arXiv 1412.6980) on the
// loss plus a multiple of the cost, and a multiplier that rises for as long as the cost is too
// high.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ropesearch {

// At one point, on one batch.
struct Slopes {
  std::vector<double> of_loss;
  std::vector<double> of_cost;
  double cost = 0;
  double allowed = 0;
};

class Descent {
 public:
  // Its steps shrink to nothing over the second half of `steps`.
  Descent(int64_t dimensions, int64_t steps);

  // Moves each of `point` by about its `step_sizes`, unless the slopes are not all finite.
  void step(const Slopes& slopes, std::span<const double> step_sizes, std::span<double> point);

  // The share of its size that the next step has.
  double rate() const;

 private:
  int64_t steps_;
  int64_t taken_ = 0;
  double multiplier_;
  double mean_cost_ = 0;
  double mean_allowed_ = 0;
  std::vector<double> mean_;
  std::vector<double> mean_square_;
};

}  // namespace ropesearch
