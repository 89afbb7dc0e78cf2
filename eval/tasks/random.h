// Seeded randomness that is the same with every standard library.
#pragma once

#include <boost/random/mersenne_twister.hpp>
#include <boost/random/normal_distribution.hpp>
#include <boost/random/uniform_01.hpp>
#include <boost/random/uniform_int_distribution.hpp>
#include <vector>

#include "eval/io/hash.h"

namespace ropesearch {

class Random {
 public:
  // Each purpose and index has a stream of its own, so that no draw depends on another's order.
  Random(uint64_t seed, std::string_view purpose, int64_t index = 0)
      : engine_(hash_of(purpose, hash_of(std::span(&index, 1), seed))) {}

  // Both ends included.
  int64_t between(int64_t low, int64_t high) {
    return boost::random::uniform_int_distribution<int64_t>(low, high)(engine_);
  }
  double uniform() { return boost::random::uniform_01<double>()(engine_); }
  double normal() { return boost::random::normal_distribution<double>()(engine_); }
  bool chance(double probability) { return uniform() < probability; }

  template <class Range>
  const auto& pick(const Range& values) {
    return values[between(0, std::ssize(values) - 1)];
  }

  template <class T>
  void shuffle(std::vector<T>& values) {
    for (int64_t i = std::ssize(values) - 1; i > 0; --i)
      std::swap(values[i], values[between(0, i)]);
  }

 private:
  boost::random::mt19937_64 engine_;
};

}  // namespace ropesearch
