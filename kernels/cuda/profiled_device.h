// Times a GPU's kernels by events on its compute queue.
#pragma once

#include "kernels/cuda/driver.h"

namespace ropesearch::cuda {

// The same GPUs. Their work reaches the current Profile, if there is one, at the next download.
Gpus profiled(Gpus gpus);

}  // namespace ropesearch::cuda
