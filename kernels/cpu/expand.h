// Expands a tile of a quantised weight on the host.
#pragma once

#include "kernels/cpu/tasks.h"

namespace ropesearch::cpu {

// Each row goes `stride` floats after the one before.
void expand(const Weight& weight, Range rows, Range cols, float* to, int64_t stride);

}  // namespace ropesearch::cpu
