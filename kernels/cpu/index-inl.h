// The scores by which sparse attention chooses its keys.
#if defined(ROPESEARCH_CPU_INDEX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPESEARCH_CPU_INDEX_INL_H
#undef ROPESEARCH_CPU_INDEX_INL_H
#else
#define ROPESEARCH_CPU_INDEX_INL_H
#endif

#include "kernels/cpu/attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {

// For one block of queries, and every key of the index.
template <class Precision>
void score_keys(const KeyIndex& index, Matrix scores) {
  const int64_t dim = index.keys.cols;
  const int64_t heads = index.weights.cols;
  thread_local Scratch scratch;
  float* queries = scratch.floats((heads + 1) * dim * kBlockRows);
  float* packed_keys = queries + heads * dim * kBlockRows;
  std::copy_n(block_of(index.queries, 0), heads * dim * kBlockRows, queries);
  for (float* head = queries; head < packed_keys; head += dim * kBlockRows) {
    Precision::pack_columns(head, dim, head);
  }

  HWY_ALIGN float products[kBlockRows * kBlockRows];
  for (int64_t first = 0; first < index.keys.rows; first += kBlockRows) {
    const int64_t count = std::min(kBlockRows, index.keys.rows - first);
    const float* keys = Precision::pack_columns(&element(index.keys, first, 0), dim, packed_keys);
    float* sums = &element(scores, 0, first);
    std::fill_n(sums, count * kBlockRows, 0.0F);
    for (int64_t h = 0; h < heads; ++h) {
      multiply<Precision>(keys, count, queries + h * dim * kBlockRows,
                          ceil_div(dim, Precision::kPerWord), ScoreUse{{{}, keys}}, products);
      const float* weights = &element(index.weights, 0, h);
      for (int64_t i = 0; i < count * kBlockRows; i += kLanes) {
        const Vector positive = hn::Max(load(products + i), splat(0));
        store(hn::MulAdd(positive, load(weights + i % kBlockRows), load(sums + i)), sums + i);
      }
    }
  }
}

}  // namespace ropesearch::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
