#include "eval/model/size.h"

#include <algorithm>

#include "eval/model/tensors.h"

namespace ropesearch {

double ModelSize::token_bytes(int bits) const {
  const int64_t values =
      full_layers * cached_values + sliding_layers * sliding_values.value_or(cached_values);
  return static_cast<double>(values) * bits / 8;
}

double ModelSize::cache_bytes(int64_t length, int bits) const {
  const auto values = [](int64_t rows, int64_t each) {
    return static_cast<double>(rows) * static_cast<double>(each);
  };
  return (values(full_layers * length, cached_values) +
          values(sliding_layers * std::min(length, window),
                 sliding_values.value_or(cached_values))) *
             bits / 8 +
         static_cast<double>(state_bytes);
}

double ModelSize::prefill_flops(int64_t length) const {
  const auto triangle = [](int64_t side) {
    return static_cast<double>(side) * static_cast<double>(side + 1) / 2;
  };
  const int64_t reach = std::clamp<int64_t>(window, 1, length);
  const int64_t chunks = length / reach;
  const double windowed =
      chunked ? static_cast<double>(chunks) * triangle(reach) + triangle(length % reach)
              : triangle(length) - triangle(length - reach);
  double pairs = static_cast<double>(full_layers) * triangle(length) +
                 static_cast<double>(sliding_layers) * windowed;
  // Layers that borrow keys are taken to slide as often as the others.
  if (borrowing_layers > 0)
    pairs *= 1 + static_cast<double>(borrowing_layers) /
                     static_cast<double>(full_layers + sliding_layers);
  return 2 * (static_cast<double>(length) * active_parameters +
              pairs * static_cast<double>(attention_width));
}

ModelSize measure_model(const ModelConfig& config) {
  const AttentionShape& attention = config.attention;
  const IndexerShape& indexer = config.indexer;
  // Engines cache MLA's latent and its one rotary key, and not the heads' keys and values.
  const int64_t latent = config.latent.kv_rank;
  ModelSize size{.window = attention.window,
                 .chunked = config.chunked,
                 .cached_values = latent > 0 ? latent + config.rotary_width + indexer.dim
                                             : 2 * config.kv_width(),
                 .attention_width = config.query_width() + attention.heads * attention.value_dim() +
                                    indexer.heads * indexer.dim};
  for (const LayerKind& kind : config.kinds) {
    if (kind.mixer == &kLocalAttention) size.sliding_values = 2 * config.local_attention.kv_width();
    ++(kind.mixer == config.family.linear_attention ? size.linear_layers
       : kind.sharing == KeySharing::borrows        ? size.borrowing_layers
       : kind.slides                                ? size.sliding_layers
                                                    : size.full_layers);
  }
  // The state is in 32 bits, and the convolution's last inputs in 16.
  const RecurrentShape& recurrent = config.recurrent;
  size.state_bytes = size.linear_layers * (4 * recurrent.key_dim * recurrent.value_width() +
                                           2 * recurrent.taps * recurrent.channels());

  const Routing& routing = config.experts.routing;
  gather_weights(config, [&](const std::string& name, const std::vector<int64_t>& shape) {
    double count = shape.size() > 1 ? 1 : 0;
    for (const int64_t side : shape) count *= static_cast<double>(side);
    size.parameters += count;
    if (name.find(".experts.") != std::string::npos) {
      count *= static_cast<double>(routing.chosen) / static_cast<double>(routing.experts);
    }
    if (name.find(".layers.") != std::string::npos) size.active_parameters += count;
    return Weight{};
  });
  return size;
}

}  // namespace ropesearch
