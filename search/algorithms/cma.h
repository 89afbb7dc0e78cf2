// CMA-ES (Hansen, arXiv 1604.00772) for a few dimensions and noisy losses.
#pragma once

#include <span>
#include <vector>

#include "eval/tasks/random.h"

namespace ropesearch {

// It starts from a standard normal distribution. Points are drawn in mirrored pairs, and the mean
// moves by ever smaller shares of each step, so that it averages the noise away.
class Cma {
 public:
  using Point = std::vector<double>;

  Cma(int64_t dimensions, uint64_t seed);

  // The mean, and then `count - 1` points around it.
  const std::vector<Point>& ask(int64_t count);
  // `order` holds indices into what was asked, the best first, without those that failed.
  void tell(std::span<const int64_t> order);

 private:
  Random random_;
  int64_t generation_ = 0;
  Point mean_;
  std::vector<double> covariance_;
  std::vector<Point> asked_;
};

}  // namespace ropesearch
