// The ceiling that CPU speeds are stated against.
#pragma once

namespace ropesearch {

// fp32 multiply-add FLOP/s on the widest vectors, over all threads of the current arena.
double measure_cpu_peak();

}  // namespace ropesearch
