#include "search/engines/engines.h"

#include <fmt/ranges.h>

#include <boost/algorithm/string/replace.hpp>

#include "eval/io/spelling.h"
#include "eval/model/family.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr Words kMscales{"short_mscale long_mscale"};
constexpr Words kAllYarnKeys{"beta_fast beta_slow mscale mscale_all_dim attention_factor truncate"};
constexpr Words kPlainYarnKeys{"beta_fast beta_slow mscale mscale_all_dim"};

constexpr Engine kEngines[] = {
    {.name = "transformers",
     .version = "5.27",
     .column = &Engines::transformers,
     .longrope_keys = {"attention_factor factor"},
     .yarn_keys = kAllYarnKeys,
     .misses_truncate_by_layer_type = true,
     .has_short_factors = true,
     .longrope_warning = "cached generation that crosses the original length goes wrong there, "
                         "since the factors switch",
     .long_factors_apply = "to every position of a call that is longer than the original length",
     .serve = "transformers serve {path}"},
    {.name = "transformers4",
     .version = "4.57",
     .column = &Engines::transformers4,
     .dicts = Dicts::rope_scaling_only,
     .longrope_length = LengthPlace::top,
     .yarn_length = LengthPlace::inner,
     .lengths_override_factor = true,
     .longrope_keys = {"attention_factor factor"},
     .yarn_keys = kAllYarnKeys,
     .has_short_factors = true,
     .long_factors_apply = "to every position of a call that is longer than the original length",
     .serve = "transformers serve --force-model {path}"},
    {.name = "vllm",
     .version = "0.35",
     .column = &Engines::vllm,
     .factor_lengthens = FactorLengthens::linear_and_dynamic,
     .longrope_keys = kMscales,
     .yarn_keys = kAllYarnKeys,
     .latent_yarn_keys = kPlainYarnKeys,
     .has_dual_chunks = true,
     .long_factors_apply = "to every request, once --max-model-len exceeds the original length",
     .serve = "vllm serve {path} --max-model-len {length}"},
    {.name = "sglang",
     .version = "1.0",
     .column = &Engines::sglang,
     .longrope_length = LengthPlace::inner,
     .yarn_length = LengthPlace::inner,
     .factor_lengthens = FactorLengthens::without_inner_length,
     .longrope_keys = kMscales,
     .yarn_keys = {"beta_fast beta_slow mscale mscale_all_dim attn_factor truncate"},
     .latent_yarn_keys = {"beta_fast beta_slow mscale mscale_all_dim attn_factor"},
     .has_short_factors = true,
     .switches_by_batch = true,
     .has_dual_chunks = true,
     .long_factors_apply = "to a whole batch, if any position in it passes the original length",
     .serve = "python -m sglang.launch_server --model-path {path} --context-length {length}"},
    {.name = "llama.cpp",
     .version = "b9222",
     .column = &Engines::llama_cpp,
     .dicts = Dicts::rope_parameters_first,
     .takes_gguf = true,
     .long_factors_apply = "to every request, once the context size exceeds the original length",
     .serve = "llama-server --model {path} --ctx-size {length}"},
    {.name = "mlx",
     .version = "mlx-lm 0.32",
     .column = &Engines::mlx,
     .dicts = Dicts::rope_scaling_only,
     .prefers_type = true,
     .longrope_length = LengthPlace::inner,
     .yarn_length = LengthPlace::inner,
     .needs_inner_length = true,
     .yarn_keys = kPlainYarnKeys,
     .takes_mscale_alone = true,
     .long_factors_apply = "always",
     .serve = "mlx_lm.server --model {path}"},
    {.name = "tensorrt-llm",
     .version = "1.x, PyTorch backend",
     .column = &Engines::tensorrt_llm,
     .prefers_type = true,
     .longrope_length_otherwise = 1024,
     .yarn_keys = kPlainYarnKeys,
     .takes_mscale_alone = true,
     .long_factors_apply = "to every request, unless --max_seq_len is within the original length",
     .serve = "trtllm-serve {path} --max_seq_len {length}"},
};

bool exports(Takes takes) {
  return takes == Takes::vector || takes == Takes::yarn || takes == Takes::plain_yarn;
}

std::string way_out(std::string_view family) {
  std::vector<std::string_view> names;
  for (const Engine& engine : kEngines) {
    if (exports(engine.support(family).takes)) names.push_back(engine.name);
  }
  if (names.empty()) return "edit the config by hand, and try it with `ropesearch check`";
  return fmt::format("choose one of {}", fmt::join(names, ", "));
}

}  // namespace

Words Engine::yarn_keys_for(bool latent) const {
  return latent && !latent_yarn_keys.text.empty() ? latent_yarn_keys : yarn_keys;
}

EngineSupport Engine::support(std::string_view family) const {
  return column == nullptr ? EngineSupport{} : find_family(family).engines.*column;
}

bool Engine::takes_attention_factor(std::string_view family) const {
  return takes_gguf || (!longrope_keys.text.empty() && !support(family).bare_longrope);
}

Restriction Engine::restriction(std::string_view family) const {
  switch (support(family).takes) {
    case Takes::unknown:
      throw InputError("it is not known whether {} runs a scaling for {}; {}", name, family,
                       way_out(family));
    case Takes::nothing:
      throw InputError("{} reads no scaling for {}; {}", name, family, way_out(family));
    case Takes::no_export:
      throw InputError("there is no export of {} for {}; {}", family, name, way_out(family));
    case Takes::plain_yarn:
      return Restriction::plain_yarn;
    case Takes::yarn: {
      const Family& row = find_family(family);
      const Words keys = yarn_keys_for(row.attention == &kLatentAttention);
      // SGLang's Gemma 3 goes through transformers' YaRN, which can miss the key there.
      if (keys.has("truncate") && !row.rope.by_layer_type()) return Restriction::untruncated_yarn;
      return keys.has("beta_fast") ? Restriction::truncated_yarn : Restriction::usual_betas_yarn;
    }
    case Takes::vector:
      break;
  }
  return takes_attention_factor(family) ? Restriction::none : Restriction::implied_attention_factor;
}

bool Engine::can_serve(const ScalingRule& rule, std::string_view family, const Rotary& rotary,
                       int64_t length) const {
  const Scaling at_long = rule(length);
  if (!exports(support(family).takes) || at_long.dual_chunks.size > 0 || at_long.start_tokens > 0 ||
      rule(std::min(rotary.original_length + 1, length)) != at_long)
    return false;
  const double ratio = static_cast<double>(length) / static_cast<double>(rotary.original_length);
  return equivalent(restricted(at_long, restriction(family), rotary, ratio), at_long);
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
  // The names of their packages and programs.
  constexpr std::pair<std::string_view, std::string_view> kOtherNames[] = {
      {"hf", "transformers"},
      {"huggingface", "transformers"},
      {"transformers5", "transformers"},
      {"llama-server", "llama.cpp"},
      {"mlx-lm", "mlx"},
      {"trt-llm", "tensorrt-llm"},
      {"tensorrt", "tensorrt-llm"}};
  std::string wanted = bare_name(name);
  for (const auto& [other, ours] : kOtherNames) {
    if (bare_name(other) == wanted) wanted = bare_name(ours);
  }
  for (const Engine& engine : kEngines) {
    if (bare_name(engine.name) == wanted) return engine;
  }
  throw InputError("--engine {}: expected one of {}", name, fmt::join(engine_names(), ", "));
}

}  // namespace ropesearch
