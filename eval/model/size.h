// What a model costs: its parameters, an engine's cache, and the arithmetic of a prefill.
#pragma once

#include "eval/model/config.h"

namespace ropesearch {

struct ModelSize {
  int64_t full_layers = 0;
  int64_t sliding_layers = 0;
  int64_t linear_layers = 0;
  int64_t borrowing_layers = 0;  // They attend to another layer's cache, and are none of those.
  int64_t window = 0;
  bool chunked = false;       // The window does not move with the query.
  int64_t cached_values = 0;  // For each token, in each layer of softmax attention.
  std::optional<int64_t>
      sliding_values;            // In place of that, where sliding layers have other heads.
  int64_t state_bytes = 0;       // Of all linear layers, at any length.
  int64_t attention_width = 0;   // Multiply-adds for one query and one key, over all heads.
  double parameters = 0;         // Of the matrices.
  double active_parameters = 0;  // Those that multiply each token, without the head.

  double token_bytes(int bits) const;
  // With the state, which is not quantised.
  double cache_bytes(int64_t length, int bits) const;
  // Without the head. Sparse attention counts as dense.
  double prefill_flops(int64_t length) const;
};

ModelSize measure_model(const ModelConfig& config);

}  // namespace ropesearch
