#include "eval/rope/rope_config.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "eval/model/text_config.h"
#include "eval/rope/rules.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr const char* kOriginalKey = "original_max_position_embeddings";
constexpr const char* kLengthKey = "max_position_embeddings";

std::string type_of(const Fields& dict) {
  return dict.text("rope_type", dict.text("type", "default"));
}

bool is_longrope(const Fields& dict) {
  return type_of(dict) == "longrope" || type_of(dict) == "su";
}

Scaling read_yarn(const Fields& dict, const Rotary& rotary, double factor) {
  const double mscale = dict.number("mscale", 0);
  const double all_dim = dict.number("mscale_all_dim", 0);
  const double implied = mscale != 0 && all_dim != 0 ? yarn_attention_factor(factor, mscale) /
                                                           yarn_attention_factor(factor, all_dim)
                                                     : yarn_attention_factor(factor);
  return yarn_scaling(rotary, factor,
                      {.beta_fast = dict.positive("beta_fast", 32),
                       .beta_slow = dict.positive("beta_slow", 1),
                       .truncate = dict.flag("truncate", true),
                       .attention_factor = dict.positive("attention_factor", implied)});
}

ScalingRule read_longrope(const Fields& dict, const Rotary& rotary, double factor) {
  const double attention_factor =
      dict.positive("attention_factor", longrope_attention_factor(factor, rotary.original_length));
  const auto read = [&](const char* key) {
    Scaling scaling{dict.positives(key), 0, static_cast<float>(attention_factor)};
    if (std::ssize(scaling.factors) != rotary.pairs) {
      throw InputError("{}: \"{}\" has {} factors, but the model has {} rotary pairs",
                       dict.source(), key, scaling.factors.size(), rotary.pairs);
    }
    return scaling;
  };
  return [window = rotary.original_length, below = read("short_factor"),
          above = read("long_factor")](int64_t length) { return length > window ? above : below; };
}

// `rotary` has the dict's original length.
ScalingRule read_factors(const Fields& dict, const Rotary& rotary, int64_t max_positions) {
  const std::string type = type_of(dict);
  const double ratio =
      static_cast<double>(max_positions) / static_cast<double>(rotary.original_length);
  if (type == "default") return always(no_scaling(rotary));
  if (type == "linear") return always(linear_scaling(rotary, dict.positive("factor")));
  if (type == "dynamic") {
    return dynamic_rule({rotary.pairs, rotary.base, max_positions}, dict.positive("factor"));
  }
  if (type == "yarn") return always(read_yarn(dict, rotary, dict.positive("factor", ratio)));
  if (type == "llama3") {
    return always(llama3_scaling(rotary, dict.positive("factor"), dict.positive("low_freq_factor"),
                                 dict.positive("high_freq_factor")));
  }
  if (is_longrope(dict)) return read_longrope(dict, rotary, dict.positive("factor", ratio));
  throw InputError(
      "{}: unknown type \"{}\"; expected default, linear, dynamic, yarn, llama3 or longrope",
      dict.source(), type);
}

ScalingRule read_dict(const Fields& dict, const Rotary& rotary, int64_t max_positions,
                      bool latent) {
  ScalingRule rule = read_factors(dict, rotary, max_positions);
  const double all_dim = dict.number("mscale_all_dim", 0);
  if (!latent || type_of(dict) == "default" || all_dim == 0) return rule;
  const double root = yarn_attention_factor(dict.positive("factor"), all_dim);
  return [=](int64_t length) {
    Scaling scaling = rule(length);
    scaling.softmax_factor = static_cast<float>(root * root);
    return scaling;
  };
}

// As a Qwen config asks for them, if it does.
ScalingRule with_configured_chunks(ScalingRule rule, const Fields& config) {
  if (!config.has(kDualChunkKey)) return rule;
  const Fields dict = config.object(kDualChunkKey);
  return with_dual_chunks(std::move(rule),
                          {dict.count("chunk_size"), dict.count("local_size", {}, 0)},
                          dict.count(kOriginalKey, 0, 0), dict.source());
}

// A base of 1 or less has no logarithm to divide by.
double read_base(const Fields& dict, double otherwise) {
  const double base = dict.number("rope_theta", otherwise);
  if (!(base > 1)) throw InputError("{}: rope_theta is {}; expected over 1", dict.source(), base);
  return base;
}

}  // namespace

RopeConfig read_rope_config(const Fields& config, int64_t rotary_width) {
  const Fields dict = rope_dict(config);
  const int64_t max_positions = config.count(kLengthKey, {}, 2);
  const Rotary rotary{rotary_width / 2, read_base(dict, read_base(config, 10000)),
                      config.count(kOriginalKey, dict.count(kOriginalKey, max_positions, 2), 2)};
  const bool latent = config.has("kv_lora_rank");
  RopeConfig rope{.rotary = {rotary.pairs, rotary.base, max_positions},
                  .original_length_source = kLengthKey,
                  .max_positions = max_positions,
                  .scaling = checked(read_dict(dict, rotary, max_positions, latent), dict.source()),
                  .latent = latent,
                  .takes_dual_chunks = !latent && !config.has("attention_chunk_size")};
  rope.folded = rope.scaling(1);
  rope.scaling = with_configured_chunks(rope.scaling, config);
  if (is_longrope(dict)) {
    // A search replaces the long factors and the attention factor, and keeps the switch point.
    rope.rotary = rotary;
    rope.original_length_source = kOriginalKey;
    rope.folded.attention_factor = 1;
  } else if (type_of(dict) == "yarn") {
    // YaRN is often switched on without raising max_position_embeddings.
    const double reach = dict.positive("factor", 1) * static_cast<double>(rotary.original_length);
    if (reach > static_cast<double>(max_positions) && reach <= INT32_MAX) {
      rope.rotary.original_length = std::llround(reach);
      rope.original_length_source = "the reach of the shipped YaRN";
    }
  } else if (config.has(kDualChunkKey)) {
    // Its max_position_embeddings is what only the dual chunks reach.
    const Fields chunks = config.object(kDualChunkKey);
    rope.rotary.original_length = chunks.count(kOriginalKey, max_positions, 2);
    if (chunks.has(kOriginalKey)) rope.original_length_source = kDualChunkKey;
  }
  return rope;
}

ScalingRule read_scaling_file(const fs::path& path, const RopeConfig& model) {
  Json json = read_json(path);
  if (json.contains("model_type")) json = text_config(json, path.string());
  const Fields file(json, path.string());
  const bool whole = json.contains("rope_scaling") || json.contains("rope_parameters") ||
                     json.contains("model_type") || json.contains(kLengthKey);
  if (!whole && !file.has("rope_type") && !file.has("type")) {
    throw InputError("{}: \"rope_type\" is missing; expected a rope_scaling or a whole config",
                     path.string());
  }
  const Fields dict = whole ? rope_dict(file) : file;
  const int64_t max_positions = file.count(kLengthKey, model.max_positions);
  const int64_t implied = file.count(kLengthKey, model.rotary.original_length);
  const Rotary rotary{model.rotary.pairs, read_base(dict, read_base(file, model.rotary.base)),
                      file.count(kOriginalKey, dict.count(kOriginalKey, implied, 2), 2)};
  const int64_t start_tokens = file.count("start_tokens", dict.count("start_tokens", 0, 0), 0);
  return [start_tokens, rebase = base_scaling(model.rotary, rotary.base),
          rule = with_configured_chunks(read_dict(dict, rotary, max_positions, model.latent),
                                        file)](int64_t length) {
    Scaling scaling = compose(rebase, rule(length));
    scaling.start_tokens = start_tokens;
    return scaling;
  };
}

}  // namespace ropesearch
