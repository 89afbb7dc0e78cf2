// A config's rotary keys as typed values. Nothing else reads them from JSON.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "eval/io/fields.h"
#include "eval/rope/dialect.h"
#include "eval/rope/scaling.h"

namespace ropesearch {

inline constexpr const char* kLengthKey = "max_position_embeddings";
inline constexpr const char* kOriginalLengthKey = "original_max_position_embeddings";
inline constexpr const char* kDualChunkKey = "dual_chunk_attention_config";
inline constexpr const char* kPartialKey = "partial_rotary_factor";
inline constexpr const char* kTemperatureKey = "llama_4_scaling_beta";
inline constexpr double kDefaultBase = 10000;

enum class RopeType { plain, linear, dynamic, yarn, llama3, longrope, proportional };

// As a config spells it.
std::string_view name_of(RopeType type);

// One `rope_scaling` or `rope_parameters`, as it is written.
struct RopeParameters {
  std::string source;
  std::vector<std::string> keys;  // All that it has, unknown ones too.
  std::string malformed;          // As in RopeSettings.

  std::optional<std::string> rope_type, type;
  std::optional<double> rope_theta, factor;
  std::optional<int64_t> original_length, start_tokens;
  std::optional<std::vector<float>> short_factor, long_factor;
  std::optional<double> attention_factor, attn_factor, short_mscale, long_mscale;
  std::optional<double> beta_fast, beta_slow, mscale, mscale_all_dim;
  std::optional<bool> truncate;
  std::optional<double> low_freq_factor, high_freq_factor;
  double turning_share = 1;  // Of the pairs, under `proportional`. The others stand still.

  // By `rope_type`, or else by `type`. Throws InputError for an unknown name.
  RopeType kind() const;

  // The one list of the keys that some engine reads.
  static void fields(auto& self, auto&& visit) {
    visit("rope_type", self.rope_type);
    visit("type", self.type);
    visit("rope_theta", self.rope_theta);
    visit("factor", self.factor);
    visit(kOriginalLengthKey, self.original_length);
    visit("start_tokens", self.start_tokens);
    visit("short_factor", self.short_factor);
    visit("long_factor", self.long_factor);
    visit("attention_factor", self.attention_factor);
    visit("attn_factor", self.attn_factor);
    visit("short_mscale", self.short_mscale);
    visit("long_mscale", self.long_mscale);
    visit("beta_fast", self.beta_fast);
    visit("beta_slow", self.beta_slow);
    visit("mscale", self.mscale);
    visit("mscale_all_dim", self.mscale_all_dim);
    visit("truncate", self.truncate);
    visit("low_freq_factor", self.low_freq_factor);
    visit("high_freq_factor", self.high_freq_factor);
  }
};

struct DualChunkSettings {
  DualChunks chunks;
  std::optional<int64_t> original_length;
};

// What stands at a config's top level. Engines disagree on which of two places counts, so both are
// kept.
struct RopeSettings {
  std::string source;
  // Why a value could not be read. It is thrown when a scaling is made, so that `check` can list it
  // among the faults.
  std::string malformed;
  RopeDialect dialect;
  // Of the layers that take a scaling. An empty dict counts as absent.
  std::optional<RopeParameters> rope_scaling, rope_parameters;
  std::optional<double> rope_theta;
  std::optional<int64_t> max_positions, original_length, start_tokens;
  double partial_rotary_factor = 1;
  double local_base = 0;  // Zero unless the dialect has one.
  // Queries at position p are multiplied by 1 + gain * ln(1 + floor(p / step)), where the step is
  // the original length. So no export may change that.
  double temperature_gain = 0;
  int64_t temperature_step = 0;
  std::optional<DualChunkSettings> dual_chunks;
  bool latent = false;   // DeepSeek's MLA.
  bool chunked = false;  // Llama 4's chunked attention.

  // The dict that counts in transformers: `rope_scaling`, if it names a type or stands alone.
  RopeParameters parameters() const;
  // The rotated part of a head.
  int64_t rotary_width(int64_t head_dim) const;
};

// Takes `rope_theta` with `rope_scaling`, `rope_parameters`, and that with a dict for each type of
// layer. Throws InputError for what leaves the model's shape unknown.
RopeSettings parse_rope_settings(const Fields& config, const RopeDialect& dialect = {});

// The keys of a config's top level that it reads.
std::span<const std::string_view> rope_keys();

}  // namespace ropesearch
