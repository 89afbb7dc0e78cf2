// Scores one scaling on a list of samples.
#pragma once

#include "eval/pass/workers.h"
#include "eval/tasks/objective.h"

namespace ropesearch {

// One sample from the start of each document, or `count` of them, going round the documents.
// Throws InputError if the documents do not hold that many.
std::vector<Sample> draw_samples(const std::vector<Document>& documents, const SampleRecipe& recipe,
                                 std::optional<int64_t> count, const Tokenizer& tokenizer,
                                 uint64_t seed);

struct Scores {
  double loss = 0;  // The mean over all scored tokens.
  int64_t scored_tokens = 0;
  std::vector<double> sample_losses;
  std::vector<PassResult> results;
};

// `finished` is called, from any thread, with the tokens of each sample that is done.
Scores score_samples(const Workers& workers, const std::vector<Sample>& samples,
                     const ScalingRule& scaling, bool per_token,
                     const std::function<void(int64_t)>& finished);

}  // namespace ropesearch
