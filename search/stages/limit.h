// The limit on what a winner costs at the lengths that the model served before.
#pragma once

#include "search/stages/short_text.h"

namespace ropesearch {

// The limit is on the loss, which only whole windows measure well. While a search moves, the far
// less noisy divergence stands in for it. All members throw Stopped; `stages` must outlive it.
class ShortLimit {
 public:
  // `form` is the best closed form. Costs are measured on so many samples of each window.
  ShortLimit(const Stages& stages, Trial form, int64_t samples);

  const Trial& form() const { return form_; }
  const std::vector<WindowLimit>& windows() const { return windows_; }

  ShortTexts& texts() { return texts_; }

  // By exact passes, under the long factors. A cost that is not a number meets nothing.
  bool meets(const Scaling& scaling) const;
  // `trial` if it meets the limit; else the first point towards `safe` that does, or `safe` itself.
  Trial retreat(Trial trial, const Trial& safe) const;
  // The closed form if it meets the limit, and else the untouched model's own scaling.
  Trial safe_choice() const;

 private:
  // In percent, at each window.
  std::vector<double> costs(const Scaling& scaling) const;
  std::vector<WindowLimit> limits() const;
  // The share of the closed form's divergence that a search aims at.
  double aim() const;

  const Stages& stages_;
  Trial form_;
  int64_t samples_;
  std::vector<WindowLimit> windows_;
  ShortTexts texts_;
};

}  // namespace ropesearch
