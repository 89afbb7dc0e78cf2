// Small requests that estimate how far a scaling takes the model from what it was on short text.
#pragma once

#include "search/stages/stages.h"

namespace ropesearch {

// Its weighted sum is the mean divergence from the untouched model.
struct ShortBatch {
  PassInput input;
  double allowed = 0;  // The divergence that the limit comes to on these rows.
};

// Stretches from all over a window of text: a change that helps near its start often hurts further
// on. What it gives depends only on the seed and on the calls so far. `stages` must outlive it.
class ShortTexts {
 public:
  // It allows `share` of the divergence that `form` has on the same rows.
  ShortTexts(const Stages& stages, Scaling form, double share);

  // Goes on to the next texts, one for each set of workers, who keep it under `scaling` if the
  // method keeps contexts. Throws Stopped.
  void read(std::string_view stage, const Scaling& scaling, std::span<const Affinity> holders);

  // A few stretches of that text if it is kept, and else all of them.
  ShortBatch next(size_t text = 0);

 private:
  struct Text {
    PassInput whole;
    PassResult of_form;
    int64_t stretches_given = 0;
  };

  PassInput next_text();

  const Stages& stages_;
  Scaling form_;
  double share_;
  int64_t texts_read_ = 0;
  std::vector<Text> texts_;
};

}  // namespace ropesearch
