#include "eval/tasks/score.h"

#include "kernels/error.h"

namespace ropesearch {

std::vector<Sample> draw_samples(const std::vector<Document>& documents, const SampleRecipe& recipe,
                                 std::optional<int64_t> count, const Tokenizer& tokenizer,
                                 uint64_t seed) {
  std::vector<Passage> passages;
  passages.reserve(documents.size());
  for (const Document& document : documents) passages.push_back(passage_of(document));
  const Windows windows(passages, recipe.length);
  std::vector<Sample> samples(count.value_or(windows.documents()));
  // New needles make a new sample of the same text.
  if (recipe.score_text && std::ssize(samples) > windows.size()) {
    throw InputError("too little text: --samples is {}, and the documents hold {} of {} tokens",
                     samples.size(), windows.size(), recipe.length);
  }
  for (int64_t index = 0; index < std::ssize(samples); ++index) {
    Random random(seed, "score", index);
    samples[index] = make_sample(recipe, windows.at(index, random), index, tokenizer, random);
  }
  return samples;
}

Scores score_samples(const Workers& workers, const std::vector<Sample>& samples,
                     const ScalingRule& scaling, bool per_token,
                     const std::function<void(int64_t)>& finished) {
  Scores scores{.results = std::vector<PassResult>(samples.size())};
  workers.run(std::ssize(samples), [&](Evaluator& evaluator, int64_t index) {
    PassRequest request{scaling(samples[index].length()), samples[index].input};
    request.input.outputs.token_losses = per_token;
    scores.results[index] = evaluator.run(request);
    finished(request.input.tokens());
    return true;
  });
  for (size_t index = 0; index < samples.size(); ++index) {
    const PartLosses losses = samples[index].losses(scores.results[index]);
    double sum = 0;
    int64_t count = 0;
    for (const Part part : {kText, kShortText, kNeedle}) {
      sum += losses[part] * static_cast<double>(samples[index].scored_tokens(part));
      count += samples[index].scored_tokens(part);
    }
    scores.sample_losses.push_back(sum / static_cast<double>(count));
    scores.loss += sum;
    scores.scored_tokens += count;
  }
  scores.loss /= static_cast<double>(scores.scored_tokens);
  return scores;
}

}  // namespace ropesearch
