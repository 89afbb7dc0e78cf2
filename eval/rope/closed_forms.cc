#include "eval/rope/closed_forms.h"

#include "eval/rope/rules.h"

namespace ropesearch {

Rotary unfolded(const Rotary& rotary, const Scaling& folded) {
  const double length =
      static_cast<double>(rotary.original_length) / folded.factors.at(turning_pairs(folded) - 1);
  return {rotary.pairs, rotary.base, std::max<int64_t>(std::llround(length), 2)};
}

ScalingRule closed_form(std::string_view name, double factor, const Rotary& rotary,
                        const Scaling& folded) {
  const Rotary band = unfolded(rotary, folded);
  if (name == "mrrope") return always(mrrope_scaling(band, factor));
  if (name == "yarn") return always(yarn_scaling(band, factor));
  if (name == "tailspline") return always(tailspline_scaling(band, factor));
  if (name == "llama3") return always(llama3_scaling(band, factor, 1, 4));  // Llama 3.1's band.
  if (name == "dynamic") return dynamic_rule(rotary, factor);
  return always(name == "ntk" ? ntk_scaling(band, factor) : linear_scaling(band, factor));
}

}  // namespace ropesearch
