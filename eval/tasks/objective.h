// What is minimised: how a sample is laid out, and how its parts add up to one loss.
#pragma once

#include "eval/tasks/needle.h"
#include "eval/tasks/sample.h"
#include "eval/tasks/windows.h"

namespace ropesearch {

enum class Objective { ppl, needle, mixed };

std::string_view name_of(Objective objective);
// Throws InputError for any other name.
Objective parse_objective(const std::string& name);

// The most branch points that a sample has.
inline constexpr int64_t kQuestionPlaces = 16;

struct SampleRecipe {
  int64_t length = 0;
  bool score_text = true;
  int64_t short_length = 0;  // Text below this position is the short part.
  NeedleRecipe needles;
  bool needles_at_start = false;  // Otherwise they are spread over all depths.
  Chat chat;                      // Only a sample with needles takes it.
};

// The context is the model's BOS if it has one, and the passage with the needles in it. Each needle
// is asked for in a branch near its end, and the longest ends at exactly `recipe.length`.
// Successive indices spread the needles' depths evenly. Throws InputError if they leave no text.
Sample make_sample(const SampleRecipe& recipe, const Passage& passage, int64_t index,
                   const Tokenizer& tokenizer, Random& random);

struct PartWeights {
  PartLosses weights{};
  // NaN if any part is not finite.
  double operator()(const PartLosses& losses) const;
};

// Losses a token of the answers.
struct Retrieval {
  double needle_loss = NAN;
  double guess_loss = NAN;  // For a model that cannot see the needle.

  bool retrieves() const { return needle_loss < guess_loss / 2; }
};

// What the untouched model does inside its own window.
struct Calibration {
  double text_loss = 0;
  Retrieval retrieval;  // Over the kinds that it retrieves, or over all if there are none.
  std::vector<std::pair<const FactKind*, Retrieval>> kinds;

  std::vector<const FactKind*> retrieved_kinds() const;
};

Calibration calibrate(std::span<const Sample* const> samples, std::span<const PassResult> results);

// Long and short text count half each. Needles are measured against guessing and text against the
// model's own loss, so that the balance is the same for every model and tokenizer.
PartWeights mixed_weights(const Calibration& calibration);

}  // namespace ropesearch
