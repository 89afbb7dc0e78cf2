#include "eval/rope/rope_config.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "eval/io/count.h"
#include "eval/model/text_config.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr const char* kOriginalKey = "original_max_position_embeddings";
constexpr const char* kLengthKey = "max_position_embeddings";

ScalingRule always(Scaling scaling) {
  return [scaling = std::move(scaling)](int64_t) { return scaling; };
}

ScalingRule dynamic_rule(const Rotary& rotary, double factor) {
  return [=](int64_t length) { return dynamic_ntk_scaling(rotary, factor, length); };
}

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

// Past `warm_from` tokens, vLLM and SGLang sharpen the softmax by YaRN's rule. Zero means never.
ScalingRule with_dual_chunks(ScalingRule rule, DualChunks chunks, int64_t warm_from,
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

// As a Qwen config asks for them, if it does.
ScalingRule with_dual_chunks(ScalingRule rule, const Fields& config) {
  if (!config.has(kDualChunkKey)) return rule;
  const Fields dict = config.object(kDualChunkKey);
  return with_dual_chunks(std::move(rule),
                          {dict.count("chunk_size"), dict.count("local_size", {}, 0)},
                          dict.count(kOriginalKey, 0, 0), dict.source());
}

// `sizes` is empty, :SIZE or :SIZE:LOCAL. The defaults are the paper's.
DualChunks parse_dual_chunks(const std::string& sizes, const RopeConfig& model) {
  const DualChunks shipped = model.scaling(1).dual_chunks;
  if (sizes.empty() && shipped.size > 0) return shipped;
  const size_t colon = sizes.find(':', 1);
  const int64_t size = sizes.empty()
                           ? 3 * model.rotary.original_length / 4
                           : parse_count("scaling", sizes.substr(1, colon - 1), 1, INT32_MAX);
  return {size, colon == std::string::npos
                    ? size / 12
                    : parse_count("scaling", sizes.substr(colon + 1), 0, INT32_MAX)};
}

// Numbers that are each in range can still give a factor that a float does not hold.
ScalingRule checked(ScalingRule rule, const std::string& source) {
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

// A base of 1 or less has no logarithm to divide by.
double read_base(const Fields& dict, double otherwise) {
  const double base = dict.number("rope_theta", otherwise);
  if (!(base > 1)) throw InputError("{}: rope_theta is {}; expected over 1", dict.source(), base);
  return base;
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
          rule = with_dual_chunks(read_dict(dict, rotary, max_positions, model.latent), file)](
             int64_t length) {
    Scaling scaling = compose(rebase, rule(length));
    scaling.start_tokens = start_tokens;
    return scaling;
  };
}

double parse_argument(const std::string& spec, size_t colon) {
  const char* end = spec.data() + spec.size();
  double value = 0;
  const auto parsed = std::from_chars(spec.data() + colon + 1, end, value);
  if (parsed.ptr != end || !(value >= 1) || !std::isfinite(value)) {
    throw InputError("--scaling {}: expected a number of at least 1 after the colon", spec);
  }
  return value;
}

ScalingRule rule_of(const std::string& spec, const RopeConfig& model) {
  const Rotary& rotary = model.rotary;
  const size_t dual = ("+" + spec).rfind("+dca");
  if (dual != std::string::npos && (spec.size() == dual + 3 || spec[dual + 3] == ':') &&
      !fs::exists(spec)) {
    return with_dual_chunks(rule_of(dual == 0 ? "model" : spec.substr(0, dual - 1), model),
                            parse_dual_chunks(spec.substr(dual + 3), model), 0,
                            "--scaling " + spec);
  }
  if (spec == "model") return model.scaling;
  if (spec == "none") return always(no_scaling(rotary));
  if (const size_t colon = spec.find(':'); colon != std::string::npos) {
    const std::string kind = spec.substr(0, colon);
    if (kind == "linear") return always(linear_scaling(rotary, parse_argument(spec, colon)));
    if (kind == "ntk") return always(ntk_scaling(rotary, parse_argument(spec, colon)));
    if (kind == "dynamic") return dynamic_rule(rotary, parse_argument(spec, colon));
    if (kind == "yarn") return always(yarn_scaling(rotary, parse_argument(spec, colon)));
    if (kind == "mrrope") return always(mrrope_scaling(rotary, parse_argument(spec, colon)));
    if (kind == "base") return always(base_scaling(rotary, parse_argument(spec, colon)));
  }
  if (fs::is_directory(spec)) return read_scaling_file(fs::path(spec) / "rope_scaling.json", model);
  if (fs::exists(spec)) return read_scaling_file(spec, model);
  throw InputError(
      "--scaling {}: no such file or form; expected model, none, linear:F, ntk:F, dynamic:F, "
      "yarn:F, mrrope:F, base:B, dca, a run folder or a JSON file",
      spec);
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
  rope.scaling = with_dual_chunks(rope.scaling, config);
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

ScalingRule parse_scaling(const std::string& spec, const RopeConfig& model) {
  ScalingRule rule = checked(rule_of(spec, model), "--scaling " + spec);
  if (rule(1).dual_chunks.size > 0 && !model.takes_dual_chunks) {
    throw InputError(
        "--scaling {}: Dual Chunk Attention is not implemented for latent or chunked attention",
        spec);
  }
  return rule;
}

}  // namespace ropesearch
