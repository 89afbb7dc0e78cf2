// Asks the untouched model, inside its own window, which facts it retrieves at all.
#pragma once

#include "search/stages/stages.h"

namespace ropesearch {

// Sets the result's calibration and weights, and the kinds of fact that the search plants.
void calibrate_search(const Stages& stages, Result& result);

// Sets the kinds of fact that the held-out samples have.
void calibrate_verdict(const Stages& stages);
inline constexpr int64_t kVerdictCalibrationSamples = 2;

}  // namespace ropesearch
