// A scaling as the numbers that a refinement moves.
#pragma once

#include <span>

#include "eval/pass/request.h"
#include "search/space/extension.h"

namespace ropesearch {

// Each is the logarithm of a multiplier on a factor, the attention factor or some gains of `start`,
// so zero is `start` itself. What the engine fixes, or the weights cannot take up, is not one.
class Parameters {
 public:
  // Gains are among them if `start` has any.
  Parameters(const Extension& extension, Scaling start);

  int64_t size() const { return std::ssize(all_); }
  Scaling scaling(std::span<const double> point) const;
  std::vector<double> project(const Gradient& gradient) const;
  // How far each should move in a step from `point`.
  std::vector<double> steps(std::span<const double> point) const;
  // Draws each gain towards 1, so that only those with a steady slope stay away from it.
  void shrink_gains(double rate, std::span<double> point) const;
  void keep_within_bounds(std::span<double> point) const;

 private:
  enum class Kind { factor, attention_factor, query_gain, output_gain };

  struct Parameter {
    Kind kind;
    int64_t first = 0;  // Of its kind's list.
    int64_t count = 1;
    double offset = 0;  // The logarithm of the start over the model's own value.
    double least = 0;   // Of that logarithm.
    double most = 0;
  };

  // Of a Scaling or a Gradient.
  static auto values_of(auto& whole, const Parameter& parameter);

  Scaling start_;
  std::vector<Parameter> all_;
};

}  // namespace ropesearch
