// The smaller spaces that some engines confine a search to.
#pragma once

#include <string_view>

#include "eval/rope/scaling.h"

namespace ropesearch {

enum class Restriction {
  none,
  implied_attention_factor,  // The one that longrope derives from the two lengths.
  untruncated_yarn,          // Any factor and attention factor, over any band.
  truncated_yarn,            // The same, over a band of whole pairs.
  usual_betas_yarn,          // The same, but only the original length moves the band.
  plain_yarn,                // That, under the attention factor that YaRN derives from the factor.
  untruncated_plain_yarn,    // Any factor over any band, under that attention factor.
};

// A run's settings hold it, so a name must never change.
std::string_view name_of(Restriction restriction);

// Whether each factor may move on its own.
bool frees_factors(Restriction restriction);
bool frees_attention_factor(Restriction restriction);

// The nearest scaling within the restriction, with the same gains. Both are absolute.
Scaling restricted(Scaling scaling, Restriction restriction, const Rotary& rotary, double ratio);

// Whether the two differ by no more than rounding.
bool equivalent(const Scaling& one, const Scaling& other);

}  // namespace ropesearch
