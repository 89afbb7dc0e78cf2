// The parts that configs and `--scaling` both make a ScalingRule from.
#pragma once

#include <algorithm>
#include <cmath>

#include "eval/rope/scaling.h"
#include "kernels/error.h"

namespace ropesearch {

inline ScalingRule always(Scaling scaling) {
  return [scaling = std::move(scaling)](int64_t) { return scaling; };
}

inline ScalingRule dynamic_rule(const Rotary& rotary, double factor) {
  return [=](int64_t length) { return dynamic_ntk_scaling(rotary, factor, length); };
}

// Past `warm_from` tokens, vLLM and SGLang sharpen the softmax by YaRN's rule. Zero means never.
inline ScalingRule with_dual_chunks(ScalingRule rule, DualChunks chunks, int64_t warm_from,
                                    const std::string& source) {
  if (chunks.span() < 1) {
    throw InputError("{}: the local size of {} must be less than the chunk size of {}", source,
                     chunks.local, chunks.size);
  }
  return [=, rule = std::move(rule)](int64_t length) {
    Scaling scaling = rule(length);
    scaling.dual_chunks = chunks;
    if (warm_from > 0) {
      scaling.softmax_factor = static_cast<float>(
          yarn_attention_factor(static_cast<double>(length) / static_cast<double>(warm_from)));
    }
    return scaling;
  };
}

// Numbers that are each in range can still give a factor that a float does not hold.
inline ScalingRule checked(ScalingRule rule, const std::string& source) {
  const auto usable = [](float value) { return value > 0 && std::isfinite(value); };
  for (const int64_t length : {1, INT32_MAX}) {
    const Scaling scaling = rule(length);
    if (!usable(scaling.attention_factor) || !usable(scaling.softmax_factor) ||
        !std::ranges::all_of(scaling.factors, usable)) {
      throw InputError("{}: gives a factor that is not a finite float above 0; check its numbers",
                       source);
    }
  }
  return rule;
}

}  // namespace ropesearch
