// How each engine reads a model's rotary settings, in every family.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "eval/io/words.h"
#include "eval/model/support.h"
#include "search/space/restriction.h"

namespace ropesearch {

enum class Dicts { rope_scaling_first, rope_parameters_first, rope_scaling_only };
// When the longest input is max_position_embeddings times the dict's factor.
enum class FactorLengthens { never, linear_and_dynamic, without_inner_length };

struct Engine {
  std::string_view name;
  std::string_view version;                  // What these rules were read from.
  EngineSupport Engines::*column = nullptr;  // Its entry in each family's description.

  Dicts dicts = Dicts::rope_scaling_first;
  bool prefers_type = false;  // To `rope_type`.
  // Where the original length is read. Llama 3's goes with YaRN's.
  LengthPlace longrope_length = LengthPlace::top_then_inner;
  LengthPlace yarn_length = LengthPlace::top_then_inner;
  int64_t longrope_length_otherwise = 0;  // Zero stands for max_position_embeddings.
  bool needs_inner_length = false;        // Its longrope fails without one.
  bool lengths_override_factor = false;   // In longrope, given an original length at the top.
  FactorLengthens factor_lengthens = FactorLengthens::never;

  // Besides the lists, the factor and the original length.
  Words longrope_keys;
  Words yarn_keys;
  Words latent_yarn_keys;  // If DeepSeek has a YaRN of its own there.

  // YaRN takes `mscale` even without `mscale_all_dim`, as one of DeepSeek's own always does.
  bool takes_mscale_alone = false;
  bool misses_truncate_by_layer_type = false;  // It looks beside the dicts, and not in them.
  bool has_short_factors = false;              // In use once it is set up for the long window.
  bool switches_by_batch = false;              // So that a short prompt may get either list.
  bool has_dual_chunks = false;
  bool takes_gguf = false;

  const char* longrope_warning = nullptr;  // Of a fault that the static form avoids.
  std::string_view long_factors_apply;
  std::string_view serve;  // With {path} and {length}.

  Words yarn_keys_for(bool latent) const;

  // `family` is a text model's model_type.
  EngineSupport support(std::string_view family) const;
  bool takes_attention_factor(std::string_view family) const;
  // What a search must keep to, for this engine to run its result. Throws InputError unless it is
  // known to run one.
  Restriction restriction(std::string_view family) const;
  // Whether an export for this engine can hold the scaling, from `rotary`'s length to `length`.
  bool can_serve(const ScalingRule& rule, std::string_view family, const Rotary& rotary,
                 int64_t length) const;
  std::string serve_command(const std::string& path, int64_t length) const;
};

std::vector<std::string_view> engine_names();
// Throws InputError for an unknown name.
const Engine& find_engine(const std::string& name);

}  // namespace ropesearch
