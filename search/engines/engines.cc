#include "search/engines/engines.h"

#include <fmt/ranges.h>

#include <boost/algorithm/string/replace.hpp>

#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr Words kBothDicts{"rope_scaling rope_parameters"};
constexpr Words kRopeTypeFirst{"rope_type type"};
constexpr Words kTypeFirst{"type rope_type"};
constexpr Words kMscales{"short_mscale long_mscale"};
constexpr Words kAllYarnKeys{"beta_fast beta_slow mscale mscale_all_dim attention_factor truncate"};
constexpr Words kPlainYarnKeys{"beta_fast beta_slow mscale mscale_all_dim"};
// vLLM's and SGLang's longrope module takes only pairs that lie half a head apart.
constexpr Words kAdjacentPairs{"deepseek_v2 deepseek_v3 deepseek_v32 llama4_text"};

constexpr Engine kEngines[] = {
    {.name = "transformers",
     .version = "5.27",
     .dicts = kBothDicts,
     .type_keys = kRopeTypeFirst,
     .original_places = {"top inner"},
     .longrope_keys = {"attention_factor factor"},
     .yarn_keys = kAllYarnKeys,
     .has_short_factors = true,
     .long_factors_apply = "to every position of a call that is longer than the original length",
     .serve = "transformers serve {path}"},
    {.name = "transformers4",
     .version = "4.57",
     .dicts = {"rope_scaling"},
     .type_keys = kRopeTypeFirst,
     .original_places = {"top"},
     .longrope_keys = {"attention_factor factor"},
     .yarn_keys = kAllYarnKeys,
     .bare_longrope = {"phi3"},
     .has_short_factors = true,
     .long_factors_apply = "to every position of a call that is longer than the original length",
     .serve = "transformers serve --force-model {path}"},
    {.name = "vllm",
     .version = "0.35",
     .dicts = kBothDicts,
     .type_keys = kRopeTypeFirst,
     .original_places = {"top inner"},
     .longrope_keys = kMscales,
     .yarn_keys = kAllYarnKeys,
     .vector_never = kAdjacentPairs,
     .long_factors_apply = "to every request, once --max-model-len exceeds the original length",
     .serve = "vllm serve {path} --max-model-len {length}"},
    {.name = "sglang",
     .version = "1.0",
     .dicts = kBothDicts,
     .type_keys = kRopeTypeFirst,
     .original_places = {"inner"},
     .longrope_keys = kMscales,
     .yarn_keys = {"beta_fast beta_slow mscale mscale_all_dim attn_factor truncate"},
     .vector_never = kAdjacentPairs,
     .has_short_factors = true,
     .long_factors_apply = "to a whole batch, if any position in it passes the original length",
     .serve = "python -m sglang.launch_server --model-path {path} --context-length {length}"},
    {.name = "llama.cpp",
     .version = "b9222",
     .dicts = {"rope_parameters rope_scaling"},
     .type_keys = kRopeTypeFirst,
     .original_places = {"top inner"},
     .vector_only = {"llama mistral mixtral ministral3 phi3 granite minicpm"},
     // It gives the attention factor to Gemma 3's local layers too.
     .plain_yarn = {"gemma3_text"},
     // It keeps DeepSeek's softmax factor under keys and rules of its own.
     .no_export = {"deepseek_v2 deepseek_v3 deepseek_v32 llama4_text minimax"},
     .takes_gguf = true,
     .long_factors_apply = "to every request, once the context size exceeds the original length",
     .serve = "llama-server --model {path} --ctx-size {length}"},
    {.name = "mlx",
     .version = "mlx-lm 0.32",
     .dicts = {"rope_scaling"},
     .type_keys = kTypeFirst,
     .original_places = {"inner"},
     .yarn_keys = kPlainYarnKeys,
     .vector_only = {"llama mistral qwen2 qwen3 olmo2 gemma3_text phi3 smollm3 qwen3_next"},
     .no_scaling = {"gemma2 gpt_neox mixtral qwen3_moe llama4_text minimax"},
     .long_factors_apply = "always",
     .serve = "mlx_lm.server --model {path}"},
    {.name = "tensorrt-llm",
     .version = "1.x, PyTorch backend",
     .dicts = kBothDicts,
     .type_keys = kTypeFirst,
     .original_places = {"top inner"},
     .original_otherwise = 1024,
     .yarn_keys = kPlainYarnKeys,
     .vector_never = kAdjacentPairs,
     .long_factors_apply = "to every request, unless --max_seq_len is within the original length",
     .serve = "trtllm-serve {path} --max_seq_len {length}"},
};

}  // namespace

bool Engine::takes_vector(std::string_view family) const {
  return (vector_only.text.empty() || vector_only.has(family)) && !vector_never.has(family);
}

bool Engine::takes_attention_factor(std::string_view family) const {
  return takes_gguf || (!longrope_keys.text.empty() && !bare_longrope.has(family));
}

Restriction Engine::restriction(std::string_view family) const {
  if (no_scaling.has(family))
    throw InputError("{} reads no scaling for {}; serve it with another engine", name, family);
  if (no_export.has(family))
    throw InputError("there is no export of {} for {}; choose another engine", family, name);
  if (plain_yarn.has(family)) return Restriction::plain_yarn;
  if (!takes_vector(family)) return Restriction::yarn;
  return takes_attention_factor(family) ? Restriction::none : Restriction::implied_attention_factor;
}

std::string Engine::serve_command(const std::string& path, int64_t length) const {
  const std::string quoted = "'" + boost::replace_all_copy(path, "'", "'\\''") + "'";
  return fmt::format(fmt::runtime(serve), fmt::arg("path", quoted), fmt::arg("length", length));
}

std::vector<std::string_view> engine_names() {
  std::vector<std::string_view> names;
  for (const Engine& engine : kEngines) names.push_back(engine.name);
  return names;
}

const Engine& find_engine(const std::string& name) {
  for (const Engine& engine : kEngines) {
    if (engine.name == name) return engine;
  }
  throw InputError("--engine {}: expected one of {}", name, fmt::join(engine_names(), ", "));
}

}  // namespace ropesearch
