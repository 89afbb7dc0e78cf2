// A run's samples: made from its seed when first needed, and written to its folder.
#pragma once

#include <map>

#include "eval/tasks/split.h"
#include "eval/tasks/units.h"
#include "search/run/scheduler.h"
#include "search/stages/budget.h"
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

// The needles of samples of the target length, and of the original one.
struct SampleNeedles {
  NeedleRecipe at_long;
  NeedleRecipe at_short;

  BranchTokens branch_tokens() const { return {at_long.tokens, at_short.tokens}; }
};

// Throws InputError if the objective needs a needle, and none fits.
SampleNeedles plan_needles(const Settings& settings, const Extension& extension,
                           const Tokenizer& tokenizer);

class Samples {
 public:
  // The arguments must outlive it. It writes nothing yet.
  Samples(const Settings& settings, const Extension& extension, const SplitWindows& windows,
          const Tokenizer& tokenizer, fs::path folder, const Notify& notify);

  // These two are for all pools but the calibration's. Call them before any of those is used.
  void keep_kinds(std::vector<const FactKind*> kinds) { kinds_ = std::move(kinds); }
  void leave_needles_out() { with_needles_ = false; }

  // A stored sample that differs is reported and written again.
  SampleList get(Pool pool, int64_t first, int64_t count);

  // Of the first `count` held-out samples.
  Units holdout_units(int64_t count) const;

 private:
  SampleRecipe recipe(Pool pool) const;
  Sample make(Pool pool, int64_t index) const;
  void store(const fs::path& path, const Sample& sample) const;

  const Settings& settings_;
  const Extension& extension_;
  const SplitWindows& windows_;
  const Tokenizer& tokenizer_;
  fs::path folder_;
  const Notify& notify_;
  SampleNeedles needles_;
  std::vector<const FactKind*> kinds_;
  bool with_needles_ = true;
  std::map<std::pair<Pool, int64_t>, Sample> made_;
};

}  // namespace ropesearch
