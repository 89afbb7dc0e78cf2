// How each engine reads a model's rotary settings, in every family.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "eval/io/words.h"
#include "eval/model/support.h"
#include "search/space/restriction.h"

namespace ropesearch {

// Which of `kLengthKeys` gives the longest input.
enum class LengthKey { usual, least, first };
// When that length is multiplied by the dict's factor.
enum class FactorLengthens { never, linear_and_dynamic, without_inner_length };
// At which lengths dynamic NTK scales.
enum class Dynamic { by_call, never, always };
// When a folder's params.json counts in place of its config.json.
enum class ParamsFile { never, with_consolidated_weights, with_no_other_weights };
// Where Ministral 3's temperature is read: all in the scaling's dict, with its step at the top
// level, or all in a dict of its own.
enum class TemperaturePlace { in_scaling, length_on_top, own_dict };

// What an engine's code for cosines and sines does with a dict.
struct RotaryRules {
  // Where the original length is read. Llama 3's goes with YaRN's.
  LengthPlace longrope_length = LengthPlace::top_then_inner;
  LengthPlace yarn_length = LengthPlace::top_then_inner;
  // Where there is none. Zero stands for max_position_embeddings.
  int64_t longrope_length_otherwise = 0;
  int64_t yarn_length_otherwise = 0;
  int64_t llama3_length_otherwise = 0;
  bool has_llama3_band = false;          // Of its own, for a dict without one.
  bool lengths_override_factor = false;  // In longrope, given an original length at the top.
  bool only_long_factors = false;

  // Besides the lists, the factor and the original length.
  Words longrope_keys;
  Words yarn_keys;
  Words latent_yarn_keys;  // If DeepSeek has a YaRN of its own there.
  // YaRN takes `mscale` even without `mscale_all_dim`, as one of DeepSeek's own always does.
  bool takes_mscale_alone = false;
  bool mscale_is_all_dim = false;              // Under latent attention, whatever `mscale` says.
  bool misses_truncate_by_layer_type = false;  // It looks beside the dicts, and not in them.
  bool attention_factor_of_1_drops_softmax = false;

  Dynamic dynamic = Dynamic::by_call;
  bool fixed_table = false;  // Built once, for as many positions as the dict implies.
  bool needs_float_linear_factor = false;
  bool sections_need_yarn = false;  // Other scalings ignore multimodal RoPE's `mrope_section`.
  bool sections_refuse_mscale = false;
  bool longrope_needs_keys = false;  // So it fails in a layer that borrows them.

  Words yarn_keys_for(bool latent) const;
};

struct Engine {
  std::string_view name;
  std::string_view version;                  // What these rules were read from.
  EngineSupport Engines::*column = nullptr;  // Its entry in each family's description.

  Dicts dicts = Dicts::rope_scaling_first;
  bool falls_back_to_scaling = true;  // Where `rope_parameters` comes first, and is absent.
  bool prefers_type = false;          // To `rope_type`.
  bool reads_inner_base = true;       // That of a `rope_scaling`.
  Words types;                        // Those that load. Empty if none fails.
  Words other_types;                  // These load too, and we have no formula for them.
  Words needs_inner_length;           // Types that fail without one.
  bool needs_type = false;            // Even in an empty dict.
  bool checks_config = false;         // By transformers 5's config classes.
  RotaryRules rules;
  TemperaturePlace temperature = TemperaturePlace::in_scaling;

  LengthKey length_key = LengthKey::usual;
  FactorLengthens factor_lengthens = FactorLengthens::never;
  ParamsFile params_file = ParamsFile::never;
  bool reads_encoder_length = false;     // That of sentence_bert_config.json.
  bool reads_generation_length = false;  // generation_config.json's `max_length`.

  bool has_short_factors = false;  // In use once it is set up for the long window.
  bool switches_by_batch = false;  // So that a short prompt may get either list.
  bool takes_gguf = false;

  const char* longrope_warning = nullptr;  // Of a fault that the static form avoids.
  std::string_view long_factors_apply;
  std::string_view serve;  // With {path} and {length}.

  // `family` is a text model's model_type.
  EngineSupport support(std::string_view family) const;
  // Those of the code that the family runs through.
  RotaryRules rules_for(std::string_view family) const;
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
