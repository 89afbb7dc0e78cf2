#include "search/stages/samples.h"

#include <fmt/format.h>

#include <algorithm>

#include "eval/io/staged.h"
#include "eval/tasks/control.h"
#include "kernels/error.h"
#include "search/run/folder.h"
#include "search/stages/difference.h"

namespace ropesearch {
namespace {

// Part of each sample's seed and file name.
std::string_view name_of(Pool pool) {
  constexpr std::array kNames = {"calibration", "search",  "race",          "short-search",
                                 "short-race",  "holdout", "short-holdout", "kinds-holdout"};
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

QuestionTokens SampleNeedles::questions() const {
  return {std::max(at_long.tokens, unseen_at_long.tokens),
          std::max(at_short.tokens, unseen_at_short.tokens), at_long.longest};
}

SampleNeedles plan_needles(const Settings& settings, const Extension& extension,
                           const Tokenizer& tokenizer) {
  const int64_t count = settings.objective == Objective::ppl
                            ? 0
                            : settings.needles.value_or(default_needles(settings.wording));
  const int64_t around = std::ssize(settings.chat.opening(tokenizer)) +
                         std::ssize(tokenizer.midway().encode(settings.chat.suffix));
  const auto fit = [&](int64_t length, std::span<const FactKind> kinds) {
    NeedleRecipe recipe{count, settings.wording};
    if (settings.chat.frame) recipe.after_question = settings.chat.frame->after;
    for (const FactKind& kind : kinds) recipe.kinds.push_back(&kind);
    return fit_needles(recipe, length - around, tokenizer);
  };
  const int64_t window = extension.rotary.original_length;
  SampleNeedles needles{
      fit(extension.target_length, all_fact_kinds()), fit(window, all_fact_kinds()),
      fit(extension.target_length, unseen_fact_kinds()), fit(window, unseen_fact_kinds())};
  if (std::min(needles.at_long.count, needles.unseen_at_long.count) == 0 &&
      settings.objective == Objective::needle) {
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

SampleList Samples::get(Pool pool, int64_t first, int64_t count, int64_t length) {
  if (length == extension_.rotary.original_length) length = 0;
  const std::string size = length == 0 ? "" : fmt::format("{}-", length);
  SampleList samples;
  for (int64_t index = first; index < first + count; ++index) {
    const std::tuple key{pool, index, length};
    if (!made_.contains(key)) {
      Sample& sample = made_[key] = make(pool, index, length);
      store(folder_ / fmt::format("{}-{}{:04}.jsonl", name_of(pool), size, index), sample);
      if (pool == Pool::holdout) sample.add_profile();
      if (pool == Pool::short_holdout && length == 0) sample.input.outputs.first_choices = true;
    }
    samples.push_back(&made_.at(key));
  }
  return samples;
}

std::vector<Sample> Samples::in_own_windows(const Sample& sample) const {
  const Chat chat = sample.kinds.empty() ? Chat{} : settings_.chat;
  return in_windows(sample, extension_.rotary.original_length, std::ssize(chat.opening(tokenizer_)),
                    std::ssize(tokenizer_.midway().encode(chat.suffix)));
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
  Units units = choose_units(documents, kLeastComparedDocuments);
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

SampleRecipe Samples::recipe(Pool pool, int64_t length) const {
  const int64_t window = extension_.rotary.original_length;
  if (pool == Pool::short_search || pool == Pool::short_race || pool == Pool::short_holdout)
    return {.length = length == 0 ? window : length};
  SampleRecipe recipe{.length = window, .needles = needles_.at_short, .chat = settings_.chat};
  if (pool == Pool::kinds_holdout) recipe.needles = needles_.unseen_at_short;
  if (pool == Pool::calibration || pool == Pool::kinds_holdout) return recipe;
  const bool held_out = pool == Pool::holdout;
  recipe.length = extension_.target_length;
  recipe.needles = held_out ? needles_.unseen_at_long : needles_.at_long;
  recipe.score_text = held_out || settings_.objective != Objective::needle;
  recipe.short_length = settings_.objective == Objective::ppl ? 0 : window;
  const std::vector<const FactKind*>& kinds = held_out ? unseen_kinds_ : kinds_;
  if (!kinds.empty()) recipe.needles.kinds = kinds;
  if (!with_needles_) recipe.needles.count = 0;
  if (!recipe.score_text && pool == Pool::search && settings_.algorithm->needle_at_start) {
    recipe.needles.count = 1;
    recipe.needles.kinds = {recipe.needles.kinds.front()};
    recipe.needles_at_start = true;
  }
  return recipe;
}

Sample Samples::make(Pool pool, int64_t index, int64_t length) const {
  Random random(settings_.seed, name_of(pool), index);
  const Windows& windows = pool >= Pool::holdout ? windows_.holdout : windows_.search;
  const Passage passage =
      windows.at(pool == Pool::race || pool == Pool::short_race ? -1 - index : index, random);
  return make_sample(recipe(pool, length), passage, index, tokenizer_, random);
}

MeanLosses mean_losses(Scheduler& scheduler, const char* stage, Samples& samples, Pool pool,
                       const PartWeights& weights) {
  return [&scheduler, &samples, stage, pool, weights](std::span<const Scaling> scalings,
                                                      int64_t count) {
    std::vector<double> means;
    for (const auto& row : score(scheduler, stage, scalings, samples.get(pool, 0, count)))
      means.push_back(weights(mean_of(row)));
    return means;
  };
}

}  // namespace ropesearch
