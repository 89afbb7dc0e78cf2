#include "eval/model/weight_hashes.h"

#include <tbb/parallel_for.h>
#include <tbb/parallel_for_each.h>

#include <map>

#include "eval/io/hash.h"
#include "kernels/quantisation.h"

namespace ropesearch {
namespace {

uint64_t hash_stored(const Quantisation& stored) {
  uint64_t hash = hash_of(std::array{stored.zero_offset, stored.factor},
                          hash_of(std::array{stored.block_rows, stored.block_cols}));
  for (const auto member : kPlanes) {
    const Plane& plane = stored.*member;
    if (plane.empty()) continue;
    hash = hash_of(std::array{static_cast<int64_t>(plane.code), plane.rows.stride}, hash);
    hash = hash_bytes({plane.data, static_cast<size_t>(plane.bytes)}, hash);
  }
  return hash;
}

}  // namespace

std::vector<uint64_t> weight_hashes(std::span<const Weight> weights) {
  // All of a layer's experts may be parts of one tensor, which is read once.
  std::map<const Quantisation*, uint64_t> tensors;
  for (const Weight& weight : weights) {
    if (weight.quantised()) tensors.try_emplace(weight.quantisation);
  }
  tbb::parallel_for_each(tensors, [](auto& entry) { entry.second = hash_stored(*entry.first); });

  std::vector<uint64_t> hashes(weights.size());
  tbb::parallel_for(size_t{0}, weights.size(), [&](size_t i) {
    const Weight& weight = weights[i];
    hashes[i] = weight.quantised()
                    ? hash_of(std::array{stored_row(weight.stored, 0), weight.rows},
                              tensors.at(weight.quantisation))
                    : hash_bytes({weight.data, static_cast<size_t>(weight.bytes())}, weight.rows);
  });
  return hashes;
}

}  // namespace ropesearch
