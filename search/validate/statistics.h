// What a validation's counts come to.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ropesearch {

struct Tally {
  double right = 0;  // A generated answer may be right in part.
  int64_t items = 0;

  void add(bool is_right) { add_share(is_right ? 1 : 0); }
  void add_share(double share) {
    right += share;
    ++items;
  }
  void add(const Tally& more) {
    right += more.right;
    items += more.items;
  }
  double accuracy() const { return right / static_cast<double>(items); }
};

// A 95% interval for the accuracy over independent units, whose own items may go together. It is
// Wilson's, on Korn and Graubard's effective number of items (Survey Methodology 24, 1998). With
// one item in each unit, that is all of them.
std::pair<double, double> accuracy_interval(std::span<const Tally> units);

// By nearest rank. `values` must not be empty.
double percentile(std::vector<double> values, double share);

}  // namespace ropesearch
