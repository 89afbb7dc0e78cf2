// What each engine is known to do with a scaling of one family. search/engines has the rules that
// hold for all families.
#pragma once

#include <optional>

namespace ropesearch {

enum class Takes {
  unknown,     // Neither its source was read for this family, nor an export run.
  nothing,     // It reads no scaling.
  no_export,   // It has settings that we cannot write.
  plain_yarn,  // YaRN, under YaRN's own attention factor.
  yarn,        // YaRN, under any attention factor.
  vector,      // A factor for each pair.
};

// Where a config's original length is read: at its top level, or inside the dict.
enum class LengthPlace { top, inner, top_then_inner };

struct EngineSupport {
  Takes takes = Takes::unknown;
  std::optional<LengthPlace> original_length;  // In place of the engine's own rule.
  bool bare_longrope = false;      // The dict must hold only the type and the two lists.
  bool needs_head_dim = false;     // A scaling fails unless the config states it.
  bool converts_longrope = false;  // llama.cpp's converter keeps the two lists.
  bool one_base = false;  // Sliding layers take the full layers' base, whatever the config says.
  const char* longrope_warning = nullptr;  // In place of the engine's own.
};

struct Engines {
  EngineSupport transformers, transformers4, vllm, sglang, llama_cpp, mlx, tensorrt_llm;
};

}  // namespace ropesearch
