// The smaller spaces that some engines confine a search to.
#pragma once

#include <string_view>

#include "eval/rope/scaling.h"

namespace ropesearch {

enum class Restriction {
  none,
  implied_attention_factor,  // The one that longrope derives from the two lengths.
  yarn,                      // Any factor, original length and attention factor; default betas.
  plain_yarn,  // The same, under the attention factor that YaRN derives from the factor.
};

std::string_view name_of(Restriction restriction);

struct YarnFit {
  double factor = 1;
  int64_t original_length = 0;  // It places the band, and need not be the model's.
  Scaling scaling;
};

// The YaRN that ends at the same factor and is closest in log-factors. It keeps the rest.
YarnFit nearest_yarn(const Rotary& rotary, const Scaling& scaling);

// The nearest scaling within the restriction. Both are absolute.
Scaling restricted(Scaling scaling, Restriction restriction, const Rotary& rotary, double ratio);

// Whether the two differ by no more than rounding.
bool equivalent(const Scaling& one, const Scaling& other);

}  // namespace ropesearch
