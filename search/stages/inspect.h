// `inspect`: what a config alone says about extending a model.
#pragma once

#include <optional>

#include "eval/io/files.h"

namespace ropesearch {

struct InspectRequest {
  fs::path folder;
  std::optional<int64_t> original_length;
  std::optional<int64_t> target_length;  // By default, the model's own.
  int64_t memory = 0;
  int64_t tflops = 0;  // The rate that the search's hours assume.
};

// docs/engines.md gives the fields. Throws InputError.
Json inspect_model(const InspectRequest& request);
std::string format_inspection(const Json& report);

}  // namespace ropesearch
