#include "search/algorithms/evolution.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace ropesearch {
namespace {

constexpr int64_t kFirstPopulation = 64;
constexpr int64_t kParents = 32;
constexpr int64_t kLeaders = 3;
// A population that has converged may have no new child left to give.
constexpr int kTriesForNovelty = 32;

class Evolution final : public Algorithm {
 public:
  Evolution(Breeding breeding, uint64_t seed)
      : breeding_(std::move(breeding)), random_(seed, "evolution") {}

  Generation ask() override {
    Generation generation{.carried = parents_};
    first_child_ = std::ssize(genomes_);
    const int64_t count = first_child_ == 0 ? kFirstPopulation : kChildren;
    for (int64_t i = 0; i < count; ++i) {
      const bool seed = first_child_ == 0 && i < std::ssize(breeding_.seeds);
      genomes_.push_back(seed ? breeding_.seeds[i] : new_child(i >= kChildren / 2));
      seen_.insert(genomes_.back());
      generation.candidates.push_back(breeding_.express(genomes_.back()));
    }
    return generation;
  }

  void tell(std::span<const double> losses) override {
    std::vector<int64_t> told = std::exchange(parents_, {});
    for (int64_t child = first_child_; told.size() < losses.size();) told.push_back(child++);
    for (const int64_t place : ranking(losses)) {
      const int64_t candidate = told[place];
      if (std::ssize(parents_) < kParents) parents_.push_back(candidate);
      if (genomes_[candidate].start_tokens == 0 && losses[place] < plain_loss_) {
        plain_ = candidate;
        plain_loss_ = losses[place];
      }
    }
  }

  std::vector<Finalist> finalists() const override {
    std::vector<Finalist> finalists;
    for (int64_t i = 0; i < std::min(kLeaders, std::ssize(parents_)); ++i) {
      finalists.push_back({fmt::format("candidate {}", parents_[i]), parents_[i]});
    }
    if (plain_) finalists.push_back({fmt::format("candidate {}", *plain_), *plain_});
    return finalists;
  }

 private:
  const Genome& parent() {
    return parents_.empty() ? random_.pick(breeding_.seeds) : genomes_[random_.pick(parents_)];
  }

  Genome new_child(bool crossed) {
    Genome child;
    for (int tries = 0; tries < kTriesForNovelty; ++tries) {
      child = parent();
      if (crossed && breeding_.cross && !parents_.empty()) {
        breeding_.cross(child, parent(), random_);
      } else {
        breeding_.mutate(child, random_);
      }
      if (!seen_.contains(child)) break;
    }
    return child;
  }

  Breeding breeding_;
  Random random_;
  std::vector<Genome> genomes_;
  std::set<Genome> seen_;
  std::vector<int64_t> parents_;  // The best first.
  int64_t first_child_ = 0;
  std::optional<int64_t> plain_;  // The best candidate that has no start tokens.
  double plain_loss_ = INFINITY;
};

}  // namespace

Grid Grid::between(double least, double most) {
  constexpr double kRounding = 1e-9;
  return {std::llround(std::ceil(100 * least - kRounding)),
          std::llround(std::floor(100 * most + kRounding))};
}

std::vector<int64_t> Grid::snap(std::span<const float> factors) const {
  std::vector<int64_t> genes;
  for (const float factor : factors) {
    const int64_t floor = genes.empty() ? least : genes.back();
    genes.push_back(std::clamp<int64_t>(std::llround(100.0 * factor), floor, most));
  }
  return genes;
}

void Grid::mutate(std::vector<int64_t>& genes, Random& random) const {
  for (size_t i = 0; i < genes.size(); ++i) {
    if (!random.chance(kMutationRate)) continue;
    genes[i] =
        random.between(i == 0 ? least : genes[i - 1], i + 1 == genes.size() ? most : genes[i + 1]);
  }
}

std::unique_ptr<Algorithm> make_evolution(Breeding breeding, uint64_t seed) {
  return std::make_unique<Evolution>(std::move(breeding), seed);
}

}  // namespace ropesearch
