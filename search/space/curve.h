// A whole scaling from a few numbers.
#pragma once

#include <array>

#include "search/space/extension.h"

namespace ropesearch {

// Log-factors climb a ramp to a plateau. The ramp's ends are measured in turns within the original
// length and the heights against the ratio, so a point means the same for every model.
enum CurveParameter {
  kRampBegin,
  kRampEnd,
  kBend,
  kPlateau,
  kTailSlope,
  kAttention,
  kCurveParameters
};

// Zero is the starting curve, and one unit is a first step of the search.
using CurvePoint = std::array<double, kCurveParameters>;

// A multiplier with factors from 1 to twice the ratio. With `extension.init`, zero is that scaling
// and other points deform it.
Scaling curve_scaling(const Extension& extension, const CurvePoint& point);

// Absolute, and within the restriction.
inline Scaling starting_curve(const Extension& extension) {
  return extension.candidate(curve_scaling(extension, {}));
}

}  // namespace ropesearch
