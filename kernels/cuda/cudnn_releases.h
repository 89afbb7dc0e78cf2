// The releases of cuDNN whose attention is not to be used.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

namespace ropesearch::cuda {

// `version` is 10000 * major + 100 * minor + patch. A start-up check need not meet these faults.
inline void require_sound_cudnn(size_t version) {
  if (version != 91000 && version != 91001) return;
  throw std::runtime_error("cuDNN 9.10." + std::to_string(version % 100) +
                           " can give wrong results in attention; install 9.10.2 or later");
}

}  // namespace ropesearch::cuda
