// What a validation compares with: the model before it was extended.
#pragma once

#include "search/validate/validate.h"

namespace ropesearch {

struct Baseline {
  std::string name;     // In words. Empty where the model is its own.
  std::string why_not;  // And then why it has no other.
  int64_t window = 0;
  ScalingRule rule;
  std::optional<Model> other;  // If it has other weights, and so needs workers of its own.
  std::string fingerprint;     // Of those.
  std::optional<EndpointRequest> endpoint;
};

// `--baseline`, or the original of an export, or else the model itself. Throws InputError.
// `fingerprint` is that of the model's weights, or empty if a server has them.
Baseline find_baseline(const RopeConfig& rope, const std::string& fingerprint,
                       const ValidateRequest& request);

}  // namespace ropesearch
