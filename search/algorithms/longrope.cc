// LongRoPE (Ding et al., arXiv 2402.13753): a free factor for each pair, and the start tokens.
#include <array>

#include "search/algorithms/evolution.h"

namespace ropesearch {
namespace {

constexpr std::array<int64_t, 14> kStartTokens = {0,  1,  2,  4,  8,  12,  16,
                                                  20, 24, 28, 32, 64, 128, 256};

// Takes single genes from the other parent, wherever the order survives.
void cross(Genome& child, const Genome& other, Random& random) {
  std::vector<int64_t>& genes = child.genes;
  for (size_t i = 0; i < genes.size(); ++i) {
    const int64_t gene = other.genes[i];
    const bool fits =
        (i == 0 || genes[i - 1] <= gene) && (i + 1 == genes.size() || gene <= genes[i + 1]);
    if (random.chance(0.5) && fits) genes[i] = gene;
  }
  if (random.chance(0.5)) child.start_tokens = other.start_tokens;
}

std::unique_ptr<Algorithm> make(const Extension& extension, int64_t /*samples*/, uint64_t seed) {
  const double ratio = extension.ratio();
  const Rotary band = extension.unfolded();
  const Grid grid = Grid::between(1, 1.25 * ratio);
  const double attention = longrope_attention_factor(ratio, extension.rotary.original_length);

  Breeding breeding{.cross = cross};
  if (extension.init) breeding.seeds.push_back({grid.snap(extension.init->factors)});
  for (const auto& form :
       {linear_scaling(band, ratio), ntk_scaling(band, ratio), yarn_scaling(band, ratio)}) {
    breeding.seeds.push_back({grid.snap(form.factors)});
  }
  breeding.mutate = [=](Genome& genome, Random& random) {
    grid.mutate(genome.genes, random);
    if (random.chance(kMutationRate)) genome.start_tokens = random.pick(kStartTokens);
  };
  breeding.express = [=](const Genome& genome) {
    Scaling scaling{{}, genome.start_tokens, static_cast<float>(attention)};
    for (const int64_t gene : genome.genes)
      scaling.factors.push_back(static_cast<float>(gene) / 100);
    return scaling;
  };
  return make_evolution(std::move(breeding), seed);
}

}  // namespace

const AlgorithmKind kLongRope{"longrope", 5, kChildren, 1344, false, make};

}  // namespace ropesearch
