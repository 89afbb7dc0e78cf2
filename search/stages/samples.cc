#include "search/stages/samples.h"

#include <fmt/format.h>

#include <algorithm>

#include "eval/io/staged.h"
#include "kernels/error.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

// Part of each sample's seed and file name.
std::string_view name_of(Pool pool) {
  constexpr std::array kNames = {"calibration", "search",  "race",
                                 "short-race",  "holdout", "short-holdout"};
  return kNames.at(static_cast<size_t>(pool));
}

// The document's name is no part of it, since the data may move.
bool holds_sample(const fs::path& path, const Sample& sample) try {
  const std::vector<Sample> stored = read_samples(path, INT32_MAX);
  return stored.size() == 1 && stored[0].input == sample.input && stored[0].kinds == sample.kinds;
} catch (const InputError&) {
  return false;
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

SampleNeedles plan_needles(const Settings& settings, const Extension& extension,
                           const Tokenizer& tokenizer) {
  const int64_t count = settings.objective == Objective::ppl
                            ? 0
                            : settings.needles.value_or(default_needles(settings.wording));
  const int64_t around = std::ssize(settings.chat.opening(tokenizer)) +
                         std::ssize(tokenizer.encode(settings.chat.suffix));
  const auto fit = [&](int64_t length) {
    return fit_needles({count, settings.wording}, length - around, tokenizer);
  };
  SampleNeedles needles{fit(extension.target_length), fit(extension.rotary.original_length)};
  if (needles.at_long.count == 0 && settings.objective == Objective::needle) {
    throw InputError(
        "a needle and its question do not fit in {} tokens beside some text; use a shorter "
        "--needle or --objective ppl",
        extension.target_length);
  }
  return needles;
}

Samples::Samples(const Settings& settings, const Extension& extension, const SplitWindows& windows,
                 const Tokenizer& tokenizer, fs::path folder, const Notify& notify)
    : settings_(settings),
      extension_(extension),
      windows_(windows),
      tokenizer_(tokenizer),
      folder_(std::move(folder)),
      notify_(notify),
      needles_(plan_needles(settings, extension, tokenizer)) {}

SampleList Samples::get(Pool pool, int64_t first, int64_t count) {
  SampleList samples;
  for (int64_t index = first; index < first + count; ++index) {
    if (!made_.contains({pool, index})) {
      Sample& sample = made_[{pool, index}] = make(pool, index);
      store(folder_ / fmt::format("{}-{:04}.jsonl", name_of(pool), index), sample);
      if (pool == Pool::holdout && sample.scored_tokens(kText) > 0) sample.add_profile();
    }
    samples.push_back(&made_.at({pool, index}));
  }
  return samples;
}

Units Samples::holdout_units(int64_t count) const {
  Random unused(0, "");
  std::vector<std::string> documents;
  std::set<std::string> all;
  for (int64_t index = 0; index < count; ++index) {
    const Passage window = windows_.holdout.at(index, unused);
    documents.emplace_back(main_document(window));
    for (const Passage& part : parts_of(window)) all.emplace(part.document);
  }
  Units units = choose_units(documents);
  units.documents = {all.begin(), all.end()};
  return units;
}

void Samples::store(const fs::path& path, const Sample& sample) const {
  if (fs::exists(path)) {
    if (holds_sample(path, sample)) return;
    notify_(fmt::format("{} was changed or damaged, and is made again", path.string()));
  }
  if (fs::create_directories(folder_)) make_private(folder_);
  write_private(path, sample_line(sample));
}

SampleRecipe Samples::recipe(Pool pool) const {
  const int64_t window = extension_.rotary.original_length;
  if (pool == Pool::short_holdout) return {.length = window};
  SampleRecipe recipe{.length = window, .needles = needles_.at_short, .chat = settings_.chat};
  if (pool == Pool::calibration) return recipe;
  if (pool != Pool::short_race) {
    recipe.length = extension_.target_length;
    recipe.needles = needles_.at_long;
    recipe.score_text = settings_.objective != Objective::needle;
    recipe.short_length = settings_.objective == Objective::mixed ? window : 0;
  }
  recipe.needles.kinds = kinds_;
  if (!with_needles_) recipe.needles.count = 0;
  if (!recipe.score_text && pool == Pool::search && settings_.algorithm->needle_at_start) {
    recipe.needles.count = 1;
    recipe.needles.kinds = {kinds_.empty() ? &all_fact_kinds().front() : kinds_.front()};
    recipe.needles_at_start = true;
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
