// LongRoPE2 (Shang et al., arXiv 2502.20082): free factors from a searched critical pair on, and
// NTK's curve below it. A genome holds the free factors only, so its size gives the critical pair.
#include <algorithm>
#include <cmath>

#include "search/algorithms/evolution.h"

namespace ropesearch {
namespace {

constexpr int64_t kSeeds = 64;

// Over the critical pairs, so that an earlier result of this algorithm is met exactly.
Genome nearest(const Scaling& wanted, int64_t fewest, int64_t most, const Grid& grid,
               const auto& express) {
  std::vector<Genome> genomes;
  for (int64_t genes = fewest; genes <= most; ++genes)
    genomes.push_back({grid.snap(std::span(wanted.factors).last(genes))});
  return std::ranges::min(genomes, {}, [&](const Genome& genome) {
    const Scaling found = express(genome);
    double distance = 0;
    for (size_t i = 0; i < found.factors.size(); ++i)
      distance += std::abs(std::log(double{found.factors[i]} / wanted.factors[i]));
    return distance;
  });
}

std::unique_ptr<Algorithm> make(const Extension& extension, int64_t /*samples*/, uint64_t seed) {
  const double ratio = extension.ratio();
  const Rotary band = extension.unfolded();
  const Grid grid = Grid::between(ratio, 2 * ratio);
  const double attention = longrope_attention_factor(ratio, extension.rotary.original_length);
  const auto genes_from = [&](double turns) {
    const int64_t critical = std::llround(std::ceil(band.pair_with_turns(turns)));
    return band.pairs - std::clamp<int64_t>(critical, 0, band.pairs - 1);
  };
  const int64_t fewest = genes_from(1);
  const int64_t most = genes_from(10);

  const auto express = [=](const Genome& genome) {
    const auto critical = static_cast<double>(band.pairs - std::ssize(genome.genes));
    const auto factor = [&](double pair) {
      const auto gene = genome.genes[static_cast<size_t>(std::max(pair - critical, 0.0))];
      return std::pow(static_cast<double>(gene) / 100, pair < critical ? pair / critical : 1);
    };
    return make_scaling(band, factor, attention);
  };

  Breeding breeding{.express = express};
  if (extension.init)
    breeding.seeds.push_back(nearest(*extension.init, fewest, most, grid, express));
  Random heights(seed, "longrope2");
  for (int64_t i = 0; std::ssize(breeding.seeds) < kSeeds; ++i) {
    const int64_t genes = fewest + i % (most - fewest + 1);
    breeding.seeds.push_back({std::vector(genes, heights.between(grid.least, grid.most))});
  }
  breeding.mutate = [=](Genome& genome, Random& random) {
    std::vector<int64_t>& genes = genome.genes;
    if (random.chance(kMutationRate)) {
      const bool longer = random.chance(0.5);
      if (longer && std::ssize(genes) < most) genes.insert(genes.begin(), int64_t{genes.front()});
      if (!longer && std::ssize(genes) > fewest) genes.erase(genes.begin());
    }
    grid.mutate(genes, random);
  };
  return make_evolution(std::move(breeding), seed);
}

}  // namespace

const AlgorithmKind kLongRope2{"longrope2", 10, kChildren, 1408, true, make};

}  // namespace ropesearch
