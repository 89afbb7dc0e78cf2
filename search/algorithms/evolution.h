// The evolutionary loop that both LongRoPE papers use.
#pragma once

#include "eval/tasks/random.h"
#include "search/algorithms/algorithm.h"

namespace ropesearch {

inline constexpr double kMutationRate = 0.3;

struct Genome {
  std::vector<int64_t> genes;  // Factors in hundredths, never decreasing.
  int64_t start_tokens = 0;

  auto operator<=>(const Genome&) const = default;  // NOLINT(modernize-use-nullptr)
};

// The bounds of a gene.
struct Grid {
  int64_t least = 0;
  int64_t most = 0;

  // The hundredths that lie within these factors.
  static Grid between(double least, double most);
  // The nearest genes that keep the bounds and the order.
  std::vector<int64_t> snap(std::span<const float> factors) const;
  // Redraws each gene, at the mutation rate, between its two neighbours.
  void mutate(std::vector<int64_t>& genes, Random& random) const;
};

struct Breeding {
  std::vector<Genome> seeds;  // The first population is these and their mutants.
  std::function<void(Genome&, Random&)> mutate;
  std::function<void(Genome&, const Genome& other, Random&)> cross;  // If empty, mutants only.
  std::function<Scaling(const Genome&)> express;
};

inline constexpr int64_t kChildren = 32;

// 64 candidates, and then in each round 32 children of the best 32. The samples never change.
std::unique_ptr<Algorithm> make_evolution(Breeding breeding, uint64_t seed);

}  // namespace ropesearch
