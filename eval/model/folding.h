// Head gains as changes to a checkpoint's tensors.
#pragma once

#include "eval/model/config.h"

namespace ropesearch {

// Each stored value w becomes (offset + w) * gain - offset.
struct TensorGains {
  std::string name;  // In a text model that stands alone.
  std::vector<int64_t> shape;
  std::vector<float> gains;  // For each row, or else for each column.
  bool by_row = false;
  float offset = 0;

  // Changes one row of the tensor. A vector has one row.
  void fold(int64_t row, std::span<float> values) const;
};

// The tensors that change. `gains` must keep to foldable_gains.
std::vector<TensorGains> tensor_gains(const ModelConfig& config, const HeadGains& gains);

}  // namespace ropesearch
