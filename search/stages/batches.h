// Small requests that estimate a scaling's loss: a few branches of a kept context.
#pragma once

#include "search/stages/stages.h"

namespace ropesearch {

// The sum of the branches' results, each times its weight. NaN if that is not finite.
double weighted_sum(const PassInput& input, const PassResult& result);

// A generation's passes are many and small, so up to so many workers hold copies of its contexts.
inline constexpr Affinity kForGenerations{0, 24};

// What it gives depends only on the seed and on the calls so far. `stages` must outlive it.
class Batches {
 public:
  Batches(const Stages& stages, const PartWeights& weights);

  // Reads the search's next samples under `scaling`, and keeps one with each set of workers. Throws
  // Stopped.
  void read(std::string_view stage, const Scaling& scaling, std::span<const Affinity> holders);

  // That context's next few facts and stretches of text, weighted so that their sum estimates the
  // objective without its short text.
  PassInput next(size_t context = 0);
  // Each scaling's mean of that sum over the first context's next `count` batches. Throws Stopped.
  std::vector<double> estimate(std::string_view stage, std::span<const Scaling> scalings,
                               int64_t count);

 private:
  struct Kept {
    Context context;
    Affinity holders;
    // Each is used in turn, from the front.
    std::vector<Branch> facts;
    std::vector<Branch> stretches;
  };

  std::vector<Branch> stretches_of(const Sample& sample, Random& random) const;

  const Stages& stages_;
  PartWeights weights_;
  BatchSize size_;
  int64_t samples_read_ = 0;
  std::vector<Kept> kept_;
};

}  // namespace ropesearch
