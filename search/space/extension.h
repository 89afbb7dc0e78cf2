// What a search is asked for, and the scalings that are known before it starts.
#pragma once

#include <string>

#include "search/space/restriction.h"

namespace ropesearch {

// Algorithms propose multipliers: scalings that go on top of `folded`.
struct Extension {
  Rotary rotary;
  int64_t target_length = 0;
  Scaling folded;               // What the model already runs with. All ones for most models.
  std::optional<Scaling> init;  // A multiplier to start from.
  Restriction restriction = Restriction::none;

  // The target length over the original length.
  double ratio() const;
  // How often a pair turns within the original length, under `folded`.
  double turns(int64_t pair) const;
  // The first pair that turns less than once, or the number of pairs.
  int64_t critical_pair() const;
  // The rotary embedding whose slow pairs turn as the model's do under `folded`.
  Rotary unfolded() const;
  // The absolute scaling that a proposal stands for, within the restriction.
  Scaling candidate(const Scaling& multiplier) const;
};

struct NamedScaling {
  std::string name;
  Scaling scaling;
};

// As multipliers, the usually strongest first.
std::vector<NamedScaling> closed_forms(const Extension& extension);

// The multiplier that carries an earlier result, absolute and found for `earlier_length`, over to
// this extension. Empty if the model's own window already reaches that length.
std::optional<Scaling> stretch(const Scaling& earlier, int64_t earlier_length,
                               const Extension& extension);

// Absolute scalings for short inputs, from the model's own factors to those of `winner`. All have
// the attention factor of `winner`, because a config holds only one.
std::vector<NamedScaling> short_scalings(const Scaling& winner, const Extension& extension);

}  // namespace ropesearch
