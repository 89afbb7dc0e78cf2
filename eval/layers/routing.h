// Which experts each token goes to. It runs on the host, for every backend.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "eval/model/config.h"

namespace ropesearch {

// Expert e takes the entries from starts[e] to before starts[e + 1], whose rows ascend.
struct Routes {
  std::vector<int64_t> starts;
  std::vector<int32_t> rows;
  std::vector<float> weights;
};

// `logits` is [token][expert]. A `bias` is added to the sigmoids for the choice alone.
Routes route(const Routing& routing, std::span<const float> logits, std::span<const float> bias);

// The gradient of the logits, from that of each of the routes' weights. The choice is a constant.
std::vector<float> route_backward(const Routing& routing, std::span<const float> logits,
                                  const Routes& routes, std::span<const float> d_weights);

}  // namespace ropesearch
