// A run's samples: made from its seed when first needed, and written to its folder.
#pragma once

#include <map>

#include "eval/tasks/split.h"
#include "eval/tasks/units.h"
#include "search/run/scheduler.h"
#include "search/stages/batch_size.h"
#include "search/stages/race.h"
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
// lasts. The last three pools come from the held-out text; `kinds_holdout` calibrates its facts.
enum class Pool {
  calibration,
  search,
  race,
  short_search,
  short_race,
  holdout,
  short_holdout,
  kinds_holdout
};

// The needles of samples of the target length, and of the original one.
struct SampleNeedles {
  NeedleRecipe at_long;
  NeedleRecipe at_short;
  NeedleRecipe unseen_at_long;
  NeedleRecipe unseen_at_short;

  QuestionTokens questions() const;
};

// Throws InputError if the objective needs a needle, and none fits.
SampleNeedles plan_needles(const Settings& settings, const Extension& extension,
                           const Tokenizer& tokenizer);

class Samples {
 public:
  // The arguments must outlive it. It writes nothing yet.
  Samples(const Settings& settings, const Extension& extension, const SplitWindows& windows,
          const Tokenizer& tokenizer, fs::path folder, const Notify& notify);

  // These are for all pools but the calibrations'. Call them before any of those is used.
  void keep_kinds(std::vector<const FactKind*> kinds) { kinds_ = std::move(kinds); }
  void keep_unseen_kinds(std::vector<const FactKind*> kinds) { unseen_kinds_ = std::move(kinds); }
  void leave_needles_out() { with_needles_ = false; }

  bool has_needles() const { return with_needles_ && needles_.at_long.count > 0; }
  QuestionTokens questions() const { return needles_.questions(); }

  // A stored sample that differs is reported and written again. The short pools are plain text, of
  // `length` if it is given and else of the original one.
  SampleList get(Pool pool, int64_t first, int64_t count, int64_t length = 0);
  // A held-out sample, in windows of the original length.
  std::vector<Sample> in_own_windows(const Sample& sample) const;

  // Of the first `count` held-out samples.
  Units holdout_units(int64_t count) const;

 private:
  SampleRecipe recipe(Pool pool, int64_t length) const;
  Sample make(Pool pool, int64_t index, int64_t length) const;
  void store(const fs::path& path, const Sample& sample) const;

  const Settings& settings_;
  const Extension& extension_;
  const SplitWindows& windows_;
  const Tokenizer& tokenizer_;
  fs::path folder_;
  const Notify& notify_;
  SampleNeedles needles_;
  std::vector<const FactKind*> kinds_;
  std::vector<const FactKind*> unseen_kinds_;
  bool with_needles_ = true;
  std::map<std::tuple<Pool, int64_t, int64_t>, Sample> made_;
};

// By exact passes over a pool. The references must outlive it.
MeanLosses mean_losses(Scheduler& scheduler, const char* stage, Samples& samples, Pool pool,
                       const PartWeights& weights);

}  // namespace ropesearch
