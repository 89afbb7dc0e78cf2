// The usual types of a GGUF file's tensors, as floats.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "kernels/tensor.h"

namespace ropesearch {

struct BlockFormat {
  uint32_t type = 0;  // ggml's number for it.
  // Of a block.
  int values = 1;
  int bytes = 0;
  std::optional<Dtype> dtype;  // Unless it is quantised,
  int bits = 0;                // to so many a value.
  void (*expand)(const uint8_t* block, float* values) = nullptr;
};

// F32, F16, BF16, Q8_0, Q5_0, Q4_0, Q6_K, Q5_K and Q4_K. Null for any other.
const BlockFormat* find_block_format(uint32_t type);

std::vector<float> expand_blocks(const BlockFormat& format, std::string_view bytes);

}  // namespace ropesearch
