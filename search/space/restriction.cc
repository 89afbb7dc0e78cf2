#include "search/space/restriction.h"

#include <algorithm>
#include <cmath>

#include "search/space/yarn.h"

namespace ropesearch {

std::string_view name_of(Restriction restriction) {
  if (restriction == Restriction::none) return "any vector";
  if (restriction == Restriction::implied_attention_factor) return "a fixed attention factor";
  if (restriction == Restriction::untruncated_plain_yarn) return "YaRN's factor and band";
  return restriction == Restriction::plain_yarn ? "YaRN's factor and original length"
                                                : "YaRN's parameters";
}

bool frees_factors(Restriction restriction) {
  return restriction == Restriction::none || restriction == Restriction::implied_attention_factor;
}

bool frees_attention_factor(Restriction restriction) {
  return restriction != Restriction::implied_attention_factor &&
         restriction != Restriction::plain_yarn &&
         restriction != Restriction::untruncated_plain_yarn;
}

Scaling restricted(Scaling scaling, Restriction restriction, const Rotary& rotary, double ratio) {
  if (!frees_factors(restriction)) {
    const int64_t length = std::llround(ratio * static_cast<double>(rotary.original_length));
    Scaling yarn = nearest_yarn(rotary, scaling, restriction, length).scaling;
    // A second fit could move the last bits, and the journal would take that for a new candidate.
    if (!equivalent(yarn, scaling)) scaling = std::move(yarn);
  }
  if (!frees_factors(restriction) && !frees_attention_factor(restriction))
    scaling.attention_factor = static_cast<float>(yarn_attention_factor(scaling.factors.back()));
  if (restriction == Restriction::implied_attention_factor) {
    scaling.attention_factor =
        static_cast<float>(longrope_attention_factor(ratio, rotary.original_length));
  }
  return scaling;
}

bool equivalent(const Scaling& one, const Scaling& other) {
  const auto close = [](float a, float b) {
    return std::abs(a - b) <= 1e-5F * a || std::min(a, b) >= kStillFactor;
  };
  return one.start_tokens == other.start_tokens && one.dual_chunks == other.dual_chunks &&
         close(one.softmax_factor, other.softmax_factor) &&
         close(one.attention_factor, other.attention_factor) &&
         std::ranges::equal(one.factors, other.factors, close) &&
         std::ranges::equal(one.gains.query, other.gains.query, close) &&
         std::ranges::equal(one.gains.output, other.gains.output, close);
}

}  // namespace ropesearch
