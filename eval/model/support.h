// What each engine is known to do with a scaling of one family. search/engines has the rules that
// hold for all families.
#pragma once

#include <optional>

#include "eval/io/words.h"

namespace ropesearch {

enum class Takes {
  unknown,     // Neither its source was read for this family, nor an export run.
  no_model,    // It lacks the family.
  nothing,     // It reads no scaling.
  no_export,   // It has settings that we cannot write.
  plain_yarn,  // YaRN, under YaRN's own attention factor.
  yarn,        // YaRN, under any attention factor.
  vector,      // A factor for each pair.
};

// Where a config's original length is read: at its top level, or inside the dict.
enum class LengthPlace { top, inner, top_then_inner };

// Which of a config's two dicts counts.
enum class Dicts { rope_scaling_first, rope_parameters_first, rope_scaling_only };

// What builds the cosines and sines.
enum class RotaryCode {
  own,
  own_yarn,           // Its YaRN, whatever type the dict names.
  transformers,       // transformers' model runs inside the engine.
  transformers_once,  // transformers' formula, with no switch to the long factors.
};

struct EngineSupport {
  Takes takes = Takes::unknown;
  RotaryCode code = RotaryCode::own;

  // In place of the engine's own rules.
  std::optional<Dicts> dicts;
  std::optional<LengthPlace> original_length;
  Words types;  // The only ones that load.
  const char* longrope_warning = nullptr;

  // What it needs to load.
  Words needs;                  // Keys of a scaling's dict.
  size_t most_keys = 0;         // Of that dict.
  bool bare_longrope = false;   // The dict must hold only the type and the two lists.
  bool needs_head_dim = false;  // A scaling fails unless the config states it.
  bool needs_base = false;

  double base = 0;        // For a config that states none, if it is not transformers' default.
  bool one_base = false;  // Sliding layers take the full layers' base, whatever the config says.
  bool ignores_type_key = false;     // A `rope_scaling` counts only with a `rope_type`.
  bool only_as_text_config = false;  // Its model for the text alone reads no scaling.
  bool keeps_length = false;         // No factor multiplies its longest input.
  bool no_softmax_factor = false;    // DeepSeek's, from `mscale_all_dim`.
  bool converts_longrope = false;    // llama.cpp's converter keeps the two lists.
};

struct Engines {
  EngineSupport transformers, transformers4, vllm, sglang, llama_cpp, mlx, tensorrt_llm;
};

}  // namespace ropesearch
