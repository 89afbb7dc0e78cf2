// The rows that score one candidate, or give one gradient.
#pragma once

#include <algorithm>

#include "search/space/extension.h"

namespace ropesearch {

// The most that a sample's questions add to it, at the target length and at the original one.
struct QuestionTokens {
  int64_t at_long = 0;
  int64_t at_short = 0;
  int64_t longest = 0;  // Of one question.
};

// The context's own text is asked for in stretches of at most so many rows, from so many places.
inline constexpr int64_t kStretchRows = 16;
inline constexpr int64_t kStretches = 32;
// Short text has as many places.
inline constexpr int64_t kShortStretchesInBatch = 4;

// They grow with the target length, so that a batch is much the same share of a pass for any.
struct BatchSize {
  BatchSize(const Extension& extension, const QuestionTokens& questions)
      : facts(std::max(std::clamp<int64_t>(extension.target_length / 80, 40, 512),
                       questions.longest)),
        text(std::max(facts / 3, kStretchRows)),
        short_stretch(std::min(std::clamp<int64_t>(extension.rotary.original_length / 64, 8, 128),
                               extension.rotary.original_length - 1)) {}

  // On the kept context. Text takes the rows that the objective has no facts for.
  int64_t long_rows() const { return facts + text; }
  int64_t short_rows() const { return kShortStretchesInBatch * short_stretch; }
  int64_t all_short_rows() const { return kStretches * short_stretch; }

  int64_t facts;
  int64_t text;
  int64_t short_stretch;
};

}  // namespace ropesearch
