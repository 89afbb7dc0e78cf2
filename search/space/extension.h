// What a search is asked for, and the scalings that are known before it starts.
#pragma once

#include <string>

#include "eval/model/gains.h"
#include "search/space/restriction.h"

namespace ropesearch {

// A length that the model serves already, and the scaling that it does so with.
struct EarlierWindow {
  int64_t length = 0;
  Scaling before;
};

// Algorithms propose multipliers: scalings that go on top of `folded`.
struct Extension {
  Rotary rotary;
  int64_t target_length = 0;
  Scaling folded;               // What the model already runs with. All ones for most models.
  std::optional<Scaling> init;  // A multiplier to start from.
  Restriction restriction = Restriction::none;
  std::vector<EarlierWindow> windows;  // Ascending. The original length is one of them.
  // Absolute. If given, these long factors stay, and only short ones are searched.
  std::optional<Scaling> held;
  int64_t heads = 0;
  std::vector<FoldableGains> gains;  // For each layer. Empty if none are searched.

  // What the model runs at its original length.
  const Scaling& untouched() const;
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

// As multipliers, the usually strongest first. With the ratio, a name is that of `--scaling`.
std::vector<NamedScaling> closed_forms(const Extension& extension);

// The multiplier that carries an earlier result, absolute and found for `earlier_length`, over to
// this extension. Empty if the model's own window already reaches that length.
std::optional<Scaling> stretch(const Scaling& earlier, int64_t earlier_length,
                               const Extension& extension);

// Absolute scalings for short inputs, from `winner` itself to the model's own factors. All have the
// attention factor of `winner`, because a config holds only one, and its gains.
std::vector<NamedScaling> short_scalings(const Scaling& winner, const Extension& extension);

// `share` of the way from one scaling to another, in logarithms and within the restriction.
Scaling between(const Scaling& from, const Scaling& to, double share, const Extension& extension);

// With a gain of 1 for each head, unless it has gains.
Scaling with_gains(Scaling scaling, const Extension& extension);

}  // namespace ropesearch
