// The winner with head gains, as the file that `--scaling` and `export` read.
#pragma once

#include <string>
#include <string_view>

#include "eval/rope/scaling.h"

namespace ropesearch {

// The bytes of gains.safetensors. The gains are those of `at_long`, and apply at every length.
// With `model_fingerprint`, `export` knows the searched weights even from a copy of the file.
std::string gains_image(const Scaling& at_short, const Scaling& at_long, int64_t layers,
                        const Rotary& rotary, int64_t target_length,
                        std::string_view model_fingerprint = {});

}  // namespace ropesearch
