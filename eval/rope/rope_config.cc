#include "eval/rope/rope_config.h"

#include <cmath>

#include "eval/rope/ignored_keys.h"
#include "eval/rope/rules.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

template <class Value>
const Value& required(const std::optional<Value>& value, const char* key,
                      const std::string& source) {
  if (!value) throw InputError("{}: \"{}\" is missing", source, key);
  return *value;
}

RopeParameters sound_parameters(const RopeSettings& settings) {
  RopeParameters dict = settings.parameters();
  const std::string& malformed = settings.malformed.empty() ? dict.malformed : settings.malformed;
  if (!malformed.empty()) throw InputError("{}", malformed);
  if (settings.dialect.by_layer_type() && settings.rope_scaling && !dict.rope_type &&
      dict.kind() != RopeType::plain) {
    throw InputError(
        R"({}: for this family, transformers 5 ignores a scaling that has only "type"; add )"
        R"("rope_type": "{:.32}")",
        dict.source, dict.type.value_or(""));
  }
  return dict;
}

// The base and the original length that the dict's own formula takes.
Rotary rotary_of(const RopeSettings& settings, const RopeParameters& dict, Rotary otherwise) {
  const double base = dict.rope_theta.value_or(settings.rope_theta.value_or(otherwise.base));
  // A base of 1 or less has no logarithm to divide by.
  if (!(base > 1)) throw InputError("{}: rope_theta is {}; expected over 1", settings.source, base);
  const int64_t inner = dict.original_length.value_or(otherwise.original_length);
  return {otherwise.pairs, base,
          settings.dialect.by_layer_type() ? inner : settings.original_length.value_or(inner)};
}

Scaling yarn_of(const RopeParameters& dict, const Rotary& rotary, double factor) {
  const double mscale = dict.mscale.value_or(0);
  const double all_dim = dict.mscale_all_dim.value_or(0);
  const double implied = mscale != 0 && all_dim != 0 ? yarn_attention_factor(factor, mscale) /
                                                           yarn_attention_factor(factor, all_dim)
                                                     : yarn_attention_factor(factor);
  const YarnOptions usual;
  return yarn_scaling(rotary, factor,
                      {.beta_fast = dict.beta_fast.value_or(usual.beta_fast),
                       .beta_slow = dict.beta_slow.value_or(usual.beta_slow),
                       .truncate = dict.truncate.value_or(usual.truncate),
                       .attention_factor = dict.attention_factor.value_or(implied)});
}

ScalingRule longrope_of(const RopeParameters& dict, const Rotary& rotary, double factor) {
  const double attention_factor =
      dict.attention_factor.value_or(longrope_attention_factor(factor, rotary.original_length));
  const auto from = [&](const std::optional<std::vector<float>>& factors, const char* key) {
    Scaling scaling{required(factors, key, dict.source), 0, static_cast<float>(attention_factor)};
    if (std::ssize(scaling.factors) != rotary.pairs) {
      throw InputError("{}: \"{}\" has {} factors, but the model has {} rotary pairs", dict.source,
                       key, scaling.factors.size(), rotary.pairs);
    }
    return scaling;
  };
  return [window = rotary.original_length, below = from(dict.short_factor, "short_factor"),
          above = from(dict.long_factor, "long_factor")](int64_t length) {
    return length > window ? above : below;
  };
}

ScalingRule factors_of(const RopeParameters& dict, const Rotary& rotary, int64_t max_positions) {
  const double ratio =
      static_cast<double>(max_positions) / static_cast<double>(rotary.original_length);
  const auto factor = [&] { return required(dict.factor, "factor", dict.source); };
  switch (dict.kind()) {
    case RopeType::plain:
      break;
    case RopeType::linear:
      return always(linear_scaling(rotary, factor()));
    case RopeType::dynamic:
      return dynamic_rule({rotary.pairs, rotary.base, max_positions}, factor());
    case RopeType::yarn:
      return always(yarn_of(dict, rotary, ratio > 1 ? dict.factor.value_or(ratio) : factor()));
    case RopeType::llama3:
      return always(llama3_scaling(
          rotary, factor(), required(dict.low_freq_factor, "low_freq_factor", dict.source),
          required(dict.high_freq_factor, "high_freq_factor", dict.source)));
    case RopeType::proportional: {
      const double turning = std::floor(dict.turning_share * static_cast<double>(rotary.pairs));
      return always(make_scaling(rotary, [&](double pair) {
        return pair < turning ? dict.factor.value_or(1) : kStillFactor;
      }));
    }
    case RopeType::longrope:
      return longrope_of(dict, rotary, dict.factor.value_or(ratio));
  }
  return always(no_scaling(rotary));
}

ScalingRule rule_of(const RopeParameters& dict, const Rotary& rotary, int64_t max_positions,
                    bool latent) {
  ScalingRule rule = factors_of(dict, rotary, max_positions);
  const double all_dim = dict.mscale_all_dim.value_or(0);
  if (!latent || dict.kind() == RopeType::plain || all_dim == 0) return rule;
  const double root = yarn_attention_factor(required(dict.factor, "factor", dict.source), all_dim);
  return [=](int64_t length) {
    Scaling scaling = rule(length);
    scaling.softmax_factor = static_cast<float>(root * root);
    return scaling;
  };
}

// As a Qwen config asks for them, if it does.
ScalingRule with_configured_chunks(ScalingRule rule, const RopeSettings& settings) {
  if (!settings.dual_chunks) return rule;
  return with_dual_chunks(std::move(rule), settings.dual_chunks->chunks,
                          settings.dual_chunks->original_length.value_or(0),
                          settings.source + ": " + kDualChunkKey);
}

}  // namespace

void RopeConfig::set_original_length(int64_t length) {
  const Scaling there = scaling(length);
  if (there.factors != folded.factors || length > rotary.original_length) {
    folded.factors = there.factors;
    folded.attention_factor = there.attention_factor;
  }
  rotary.original_length = length;
  original_length_source = "--original-length";
}

RopeConfig make_rope_config(const RopeSettings& settings, int64_t rotary_width) {
  const RopeParameters dict = sound_parameters(settings);
  const int64_t max_positions = required(settings.max_positions, kLengthKey, settings.source);
  const Rotary rotary = rotary_of(settings, dict, {rotary_width / 2, kDefaultBase, max_positions});
  RopeConfig rope{
      .rotary = {rotary.pairs, rotary.base, max_positions},
      .original_length_source = kLengthKey,
      .max_positions = max_positions,
      .scaling = checked(rule_of(dict, rotary, max_positions, settings.latent), dict.source),
      .latent = settings.latent,
      .takes_dual_chunks = !settings.latent && !settings.chunked,
      .dialect = settings.dialect,
      .partial_rotary_factor = settings.partial_rotary_factor};
  rope.ignored_key = find_ignored_key(dict, rope.scaling, settings.latent);
  rope.folded = rope.scaling(1);
  rope.scaling = with_configured_chunks(rope.scaling, settings);
  if (dict.kind() == RopeType::longrope) {
    // A search replaces the long factors and the attention factor, and keeps the switch point.
    // The static form has no long window to replace, and the model runs all of it.
    rope.rotary = rotary;
    rope.original_length_source = kOriginalLengthKey;
    if (max_positions > rotary.original_length) rope.folded.attention_factor = 1;
  } else if (dict.kind() == RopeType::yarn) {
    // YaRN is often switched on without raising max_position_embeddings.
    const double reach = dict.factor.value_or(1) * static_cast<double>(rotary.original_length);
    if (reach > static_cast<double>(max_positions) && reach <= INT32_MAX) {
      rope.rotary.original_length = std::llround(reach);
      rope.original_length_source = "the reach of the shipped YaRN";
    }
  } else if (settings.dual_chunks && settings.dual_chunks->original_length) {
    // Its max_position_embeddings is what only the dual chunks reach.
    rope.rotary.original_length = *settings.dual_chunks->original_length;
    rope.original_length_source = kDualChunkKey;
  }
  return rope;
}

ScalingRule make_scaling_rule(const RopeSettings& settings, const RopeConfig& model) {
  const RopeParameters dict = sound_parameters(settings);
  Rotary implied = model.rotary;
  implied.original_length = settings.max_positions.value_or(implied.original_length);
  const Rotary rotary = rotary_of(settings, dict, implied);
  const int64_t max_positions = settings.max_positions.value_or(model.max_positions);
  return [own = model.folded,
          start_tokens = settings.start_tokens.value_or(dict.start_tokens.value_or(0)),
          rebase = base_scaling(model.rotary, rotary.base),
          rule = with_configured_chunks(rule_of(dict, rotary, max_positions, model.latent),
                                        settings)](int64_t length) {
    Scaling scaling = keeping_still(compose(rebase, rule(length)), own);
    scaling.start_tokens = start_tokens;
    return scaling;
  };
}

}  // namespace ropesearch
