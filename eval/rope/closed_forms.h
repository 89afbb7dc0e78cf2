// The closed forms by name, as `--scaling` and a search's rivals both mean them.
#pragma once

#include <array>
#include <string_view>

#include "eval/rope/scaling.h"

namespace ropesearch {

// The usually strongest first.
inline constexpr std::array<std::string_view, 7> kClosedForms = {
    "mrrope", "yarn", "tailspline", "llama3", "dynamic", "ntk", "linear"};

// Before a name, it puts the form on top of the model's own scaling, and not in its place.
inline constexpr std::string_view kOnTop = "model+";

// The rotary embedding whose slow pairs turn as those of `rotary` do under `folded`.
Rotary unfolded(const Rotary& rotary, const Scaling& folded);

// The multiplier that extends a model, which runs `folded`, by `factor`. `name` is of kClosedForms.
ScalingRule closed_form(std::string_view name, double factor, const Rotary& rotary,
                        const Scaling& folded);

}  // namespace ropesearch
