#include "eval/rope/ignored_keys.h"

#include <cmath>

#include "eval/io/nearest.h"
#include "eval/io/words.h"

namespace ropesearch {
namespace {

constexpr Words kAlwaysRead{
    "type rope_type rope_theta original_max_position_embeddings start_tokens"};
// Text has one position in all of multimodal RoPE's sections, and YaRN's own configs say whether
// the weights were tuned.
constexpr Words kHarmless{"mrope_section mrope_interleaved finetuned"};

Words keys_of(RopeType type) {
  switch (type) {
    case RopeType::plain:
      return {};
    case RopeType::linear:
    case RopeType::dynamic:
    case RopeType::proportional:
      return {"factor"};
    case RopeType::yarn:
      return {
          "factor attention_factor attn_factor beta_fast beta_slow mscale mscale_all_dim truncate"};
    case RopeType::llama3:
      return {"factor low_freq_factor high_freq_factor"};
    case RopeType::longrope:
      break;
  }
  return {"factor short_factor long_factor attention_factor short_mscale long_mscale"};
}

// Other engines' names for the attention factor, which transformers does not read.
std::string find_other_attention_factor(const RopeParameters& dict, const ScalingRule& rule) {
  constexpr double kRounding = 1e-5;
  const double taken = rule(1).attention_factor;
  const double usual = yarn_attention_factor(dict.factor.value_or(1));
  for (const auto& [key, value, unit] : {std::tuple{"short_mscale", dict.short_mscale, 1.0},
                                         std::tuple{"long_mscale", dict.long_mscale, 1.0},
                                         std::tuple{"attn_factor", dict.attn_factor, usual}}) {
    if (!value || std::abs(*value * unit / taken - 1) < kRounding) continue;
    return fmt::format(
        R"({}: "{}" asks for the attention factor {:.6g}, but only "attention_factor" sets it, )"
        "which is {:.6g}",
        dict.source, key, *value * unit, taken);
  }
  return "";
}

}  // namespace

std::string find_ignored_key(const RopeParameters& dict, const ScalingRule& rule, bool latent) {
  const RopeType type = dict.kind();
  std::vector<std::string_view> known;
  std::string_view unread;
  RopeParameters::fields(dict, [&](std::string_view key, const auto& value) {
    known.push_back(key);
    const bool read = kAlwaysRead.has(key) || keys_of(type).has(key) ||
                      (latent && type != RopeType::plain && key == "mscale_all_dim");
    if (value && !read && unread.empty()) unread = key;
  });
  for (const std::string& key : dict.keys) {
    if (std::ranges::count(known, key) > 0 || kHarmless.has(key)) continue;
    return fmt::format(R"({}: "{:.64}" is no key of a scaling; the nearest is "{}")", dict.source,
                       key, nearest(key, known));
  }
  if (unread.empty()) return find_other_attention_factor(dict, rule);
  if (!dict.rope_type && !dict.type)
    return fmt::format(R"({}: "rope_type" is missing, so "{}" does nothing)", dict.source, unread);
  return fmt::format(R"({}: the type {} does not read "{}")", dict.source, name_of(type), unread);
}

}  // namespace ropesearch
