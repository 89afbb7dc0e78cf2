// A run's samples: made when first needed, and kept in its folder.
#pragma once

#include <map>

#include "search/run/scheduler.h"
#include "search/stages/request.h"

namespace ropesearch {

using SampleList = std::vector<const Sample*>;
// For each scaling, its losses on each sample.
using LossTable = std::vector<std::vector<PartLosses>>;

InputList inputs_of(const SampleList& samples);
LossTable losses_of(const ResultTable& results, const SampleList& samples);
// Throws Stopped.
LossTable score(Scheduler& scheduler, std::string_view stage, std::span<const Scaling> scalings,
                const SampleList& samples);

// Race windows are taken from the far end of the search's, so they are new for as long as the text
// lasts. The last two pools come from the held-out text.
enum class Pool { calibration, search, race, short_race, holdout, short_holdout };

class Samples {
 public:
  // The arguments must outlive it. Throws InputError if a sample cannot be made; writes nothing
  // yet.
  Samples(const Settings& settings, const Extension& extension, const SplitWindows& windows,
          const Tokenizer& tokenizer, fs::path folder);

  // Fewer than were asked for, where they would crowd out the text.
  int64_t needles() const { return needles_; }
  int64_t short_needles() const { return short_needles_; }
  // For all pools but the calibration's. Call it before any of them is used.
  void leave_needles_out() { needles_ = 0; }

  SampleList get(Pool pool, int64_t first, int64_t count);

 private:
  SampleRecipe recipe(Pool pool) const;
  Sample make(Pool pool, int64_t index) const;

  const Settings& settings_;
  const Extension& extension_;
  const SplitWindows& windows_;
  const Tokenizer& tokenizer_;
  fs::path folder_;
  int64_t needles_ = 0;
  int64_t short_needles_ = 0;
  std::map<std::pair<Pool, int64_t>, Sample> made_;
};

}  // namespace ropesearch
