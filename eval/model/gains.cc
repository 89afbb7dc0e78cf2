#include "eval/model/gains.h"

#include <algorithm>

namespace ropesearch {

FoldableGains foldable_gains(const ModelConfig& config, int64_t layer) {
  const LayerKind& kind = config.kinds.at(layer);
  const QkNorm norm = config.family.qk_norm;
  if (kind.mixer == config.family.linear_attention) return {};
  if (norm == QkNorm::each_head) return {QueryGains::one_for_layer, true};
  const bool erased = norm == QkNorm::after_rotation && kind.rotary != LayerRotary::none;
  return {erased ? QueryGains::none : QueryGains::each_head, true};
}

bool has_gradients(const ModelConfig& config) {
  return std::ranges::count(config.kinds, config.family.linear_attention, &LayerKind::mixer) == 0;
}

}  // namespace ropesearch
