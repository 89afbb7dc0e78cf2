// The bytes of a model's weights where they are mapped, and the time that reading them takes.
#pragma once

#include "kernels/backend.h"

namespace ropesearch {

class MappedBytes {
 public:
  explicit MappedBytes(const WeightGroups& weights);
  // Of the layers from this one on.
  MappedBytes(const WeightGroups& weights, int64_t first_layer);

  int64_t size() const;
  // Touches every page once, with all threads.
  double seconds_to_read() const;

 private:
  void merge(std::span<const std::vector<Weight>> groups);

  std::vector<std::span<const std::byte>> ranges_;  // In order, and apart.
};

}  // namespace ropesearch
