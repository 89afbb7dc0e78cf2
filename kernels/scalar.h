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

// It is empty if end <= begin.
struct KeyRange {
  int64_t begin;
  int64_t end;

  ROPESEARCH_KERNEL bool empty() const { return end <= begin; }
  ROPESEARCH_KERNEL bool has(int64_t key) const { return key >= begin && key < end; }
};

// A row that continues the context's first `at` rows. Its branch's rows lie together, in order. A
// row of the context itself is as one of a branch at 0, whose position is its number.
struct BranchRow {
  int64_t at;
  int64_t position;
  int64_t point;  // Which of the pass's branch points `at` is.
};

// The rows of the keys that a query sees.
struct SeenKeys {
  KeyRange context;
  KeyRange own;

  ROPESEARCH_KERNEL bool has(int64_t key) const { return context.has(key) || own.has(key); }
};

// For the query whose own key is in `row`. Reach 0 is its own chunk of positions, 1 the chunk
// before, and 2 all earlier ones.
ROPESEARCH_KERNEL SeenKeys seen_keys(int64_t row, const BranchRow& query, int64_t window = 0,
                                     int64_t chunk = 0, int reach = 0) {
  const auto larger = [](int64_t a, int64_t b) { return a > b ? a : b; };
  const int64_t own_chunk = chunk > 0 ? query.position / chunk * chunk : 0;
  const int64_t oldest = window > 0 ? larger(query.position - window + 1, 0) : 0;
  const int64_t begin = larger(reach < 2 ? own_chunk - reach * chunk : 0, oldest);
  const int64_t end = reach == 0 ? query.position + 1 : own_chunk - (reach - 1) * chunk;
  const int64_t shift = row - query.position;
  return {{begin, end < query.at ? end : query.at}, {larger(begin, query.at) + shift, end + shift}};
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
