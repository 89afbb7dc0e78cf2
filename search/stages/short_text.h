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

  // Goes on to the next text, and keeps it under `scaling` if the method keeps contexts. Throws
  // Stopped.
  void read(std::string_view stage, const Scaling& scaling);

  // A few stretches of a kept text, and else all of them.
  ShortBatch next();

 private:
  const Stages& stages_;
  Scaling form_;
  double share_;
  int64_t texts_read_ = 0;
  int64_t stretches_given_ = 0;
  PassInput whole_;
  PassResult of_form_;
};

}  // namespace ropesearch
