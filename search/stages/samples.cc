#include "search/stages/samples.h"

#include <fmt/format.h>

#include <algorithm>

#include "kernels/error.h"

namespace ropesearch {
namespace {

// Part of each sample's seed and file name.
std::string_view name_of(Pool pool) {
  constexpr std::array kNames = {"calibration", "search",  "race",
                                 "short-race",  "holdout", "short-holdout"};
  return kNames.at(static_cast<size_t>(pool));
}

// Needles and their questions may take up to two thirds of a sample.
int64_t needles_that_fit(const Settings& settings, int64_t length, const Tokenizer& tokenizer) {
  constexpr int kDraws = 16;
  Random random(0, "needle size");
  int64_t size = 0;
  for (int i = 0; i < kDraws; ++i) {
    size =
        std::max(size, std::ssize(draw_needles(settings.wording, 1, tokenizer, random)[0].tokens));
  }
  length -= std::ssize(tokenizer.encode(settings.chat.prefix + settings.chat.suffix));
  return std::clamp<int64_t>(length / (3 * size), 0, settings.needles);
}

}  // namespace

InputList inputs_of(const SampleList& samples) {
  InputList inputs;
  for (const Sample* sample : samples) inputs.push_back(&sample->input);
  return inputs;
}

LossTable losses_of(const ResultTable& results, const SampleList& samples) {
  LossTable table(results.size());
  for (size_t row = 0; row < results.size(); ++row) {
    for (size_t i = 0; i < samples.size(); ++i)
      table[row].push_back(samples[i]->losses(results[row][i]));
  }
  return table;
}

LossTable score(Scheduler& scheduler, std::string_view stage, std::span<const Scaling> scalings,
                const SampleList& samples) {
  return losses_of(scheduler.run(stage, scalings, inputs_of(samples)), samples);
}

Samples::Samples(const Settings& settings, const Extension& extension, const SplitWindows& windows,
                 const Tokenizer& tokenizer, fs::path folder)
    : settings_(settings),
      extension_(extension),
      windows_(windows),
      tokenizer_(tokenizer),
      folder_(std::move(folder)) {
  if (settings.objective == Objective::ppl) return;
  needles_ = needles_that_fit(settings, extension.target_length, tokenizer);
  short_needles_ = needles_that_fit(settings, extension.rotary.original_length, tokenizer);
  if (needles_ == 0 && settings.objective == Objective::needle) {
    throw InputError(
        "a needle and its question do not fit in {} tokens beside some text; use a shorter "
        "--needle or --objective ppl",
        extension.target_length);
  }
}

SampleList Samples::get(Pool pool, int64_t first, int64_t count) {
  SampleList samples;
  for (int64_t index = first; index < first + count; ++index) {
    if (!made_.contains({pool, index})) {
      const fs::path path = folder_ / fmt::format("{}-{:04}.jsonl", name_of(pool), index);
      const bool stored = fs::exists(path);
      Sample& sample = made_[{pool, index}] =
          stored ? read_samples(path, INT32_MAX).front() : make(pool, index);
      if (!stored) {
        fs::create_directories(folder_);
        write_atomically(path, sample_line(sample));
      }
      if (pool == Pool::holdout && sample.scored_tokens(kText) > 0) sample.add_profile();
    }
    samples.push_back(&made_.at({pool, index}));
  }
  return samples;
}

SampleRecipe Samples::recipe(Pool pool) const {
  const int64_t window = extension_.rotary.original_length;
  SampleRecipe recipe{.length = window, .wording = settings_.wording, .chat = settings_.chat};
  if (pool == Pool::calibration) {
    recipe.needles = short_needles_;
  } else if (pool == Pool::short_race) {
    recipe.needles = std::min(needles_, short_needles_);
  } else if (pool != Pool::short_holdout) {
    recipe.length = extension_.target_length;
    recipe.needles = needles_;
    recipe.score_text = settings_.objective != Objective::needle;
    recipe.short_length = settings_.objective == Objective::mixed ? window : 0;
    if (!recipe.score_text && pool == Pool::search && settings_.algorithm->needle_at_start) {
      recipe.needles = 1;
      recipe.needles_at_start = true;
    }
  }
  return recipe;
}

Sample Samples::make(Pool pool, int64_t index) const {
  Random random(settings_.seed, name_of(pool), index);
  const Windows& windows = pool >= Pool::holdout ? windows_.holdout : windows_.search;
  const Passage passage = windows.at(pool == Pool::race ? -1 - index : index, random);
  return make_sample(recipe(pool), passage, index, tokenizer_, random);
}

}  // namespace ropesearch
