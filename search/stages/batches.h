// Small requests that estimate a scaling's loss: a few branches of a kept context.
#pragma once

#include "search/stages/stages.h"

namespace ropesearch {

// The sum of the branches' results, each times its weight. NaN if that is not finite.
double weighted_sum(const PassInput& input, const PassResult& result);

// What it gives depends only on the seed and on the calls so far. `stages` must outlive it.
class Batches {
 public:
  Batches(const Stages& stages, const PartWeights& weights);

  // Reads the search's next sample under `scaling`, and keeps it. Throws Stopped.
  void read(std::string_view stage, const Scaling& scaling);

  // The context's next few facts and stretches of text, weighted so that their sum estimates the
  // objective without its short text.
  PassInput next();
  // Each scaling's mean of that sum over the next `count` batches. Throws Stopped.
  std::vector<double> estimate(std::string_view stage, std::span<const Scaling> scalings,
                               int64_t count);

 private:
  std::vector<Branch> stretches_of(const Sample& sample, Random& random) const;

  const Stages& stages_;
  PartWeights weights_;
  BatchSize size_;
  int64_t samples_read_ = 0;
  Context context_;
  // Each is used in turn, from the front.
  std::vector<Branch> facts_;
  std::vector<Branch> stretches_;
};

}  // namespace ropesearch
