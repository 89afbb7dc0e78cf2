// Which experts each token goes to. It runs on the host, for every backend.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ropesearch {

struct Routing {
  int64_t experts = 0;
  int64_t chosen = 0;    // For each token.
  bool sigmoid = false;  // Gives an expert's weight, in place of a softmax over all.
  // Only experts of the best groups are chosen. A group counts as the sum of its `leaders` best.
  int64_t groups = 1;
  int64_t chosen_groups = 1;
  int64_t leaders = 1;
  bool renormalise = false;  // The chosen weights are made to add up to one.
  float gain = 1;            // And then multiplied by this.
};

// Expert e takes the entries from starts[e] to before starts[e + 1], whose rows ascend.
struct Routes {
  std::vector<int64_t> starts;
  std::vector<int32_t> rows;
  std::vector<float> weights;
};

// `logits` is [token][expert]. A `bias` is added to the sigmoids for the choice alone.
Routes route(const Routing& routing, std::span<const float> logits, std::span<const float> bias);

}  // namespace ropesearch
