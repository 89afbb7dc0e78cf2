// Rules on single numbers that both backends must apply alike. They compile for a GPU too.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define ROPESEARCH_KERNEL __host__ __device__ __forceinline__
#else
#define ROPESEARCH_KERNEL inline
#endif

namespace ropesearch {

// It is empty if end <= begin, and `begin` may be negative. Both grow with the query.
struct KeyRange {
  int64_t begin;
  int64_t end;
};

// Reach 0 is the query's own chunk, 1 the chunk before, and 2 all earlier ones.
ROPESEARCH_KERNEL KeyRange seen_keys(int64_t query, int64_t window, int64_t chunk, int reach) {
  const int64_t own = chunk > 0 ? query / chunk * chunk : 0;
  const int64_t begin = reach < 2 ? own - reach * chunk : 0;
  const int64_t oldest = window > 0 ? query - window + 1 : 0;
  return {begin > oldest ? begin : oldest, reach == 0 ? query + 1 : own - (reach - 1) * chunk};
}

// Orders by score and then by index, with no two equal. A NaN has a place too.
ROPESEARCH_KERNEL uint64_t rank_of(float score, int64_t index) {
  uint32_t bits = 0;
  if (score != 0) memcpy(&bits, &score, sizeof bits);
  bits = (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
  return uint64_t{bits} << 32 | static_cast<uint64_t>(index);
}

ROPESEARCH_KERNEL float sigmoid(float x) { return 1 / (1 + expf(-x)); }
ROPESEARCH_KERNEL float softplus(float x) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); }

}  // namespace ropesearch
