// What a model's configs say of its quantisation that its tensors do not.
#pragma once

#include <string>
#include <vector>

#include "eval/io/files.h"

namespace ropesearch {

// The elements that share a scale.
struct Block {
  int64_t rows;
  int64_t cols;
};

// Modules may differ, so each list holds all that the config names.
struct QuantisationConfig {
  std::string method;  // Empty if there is none.
  std::vector<Block> blocks;
  std::vector<int> bits;             // Of packed integers.
  bool lowered_zeros = false;        // GPTQ's first format stores each zero point less one.
  bool always_asymmetric = false;    // No module is without zero points.
  bool power_of_two_scales = false;  // Whatever their type.
};

// Of a whole config.json. Throws InputError for a method or an option that is not read.
QuantisationConfig parse_quantisation(const Json& whole, const std::string& source);

// The same, or else from the file that ModelOpt or AutoGPTQ writes beside it.
QuantisationConfig read_quantisation(const fs::path& folder);

}  // namespace ropesearch
