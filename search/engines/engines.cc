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

constexpr Words kUsualTypes{"default linear dynamic yarn llama3 longrope"};
constexpr RotaryRules kTransformersRotary{.longrope_keys = {"attention_factor factor"},
                                          .yarn_keys = kAllYarnKeys,
                                          .misses_truncate_by_layer_type = true};

constexpr Engine kEngines[] = {
    {.name = "transformers",
     .version = "5.27",
     .column = &Engines::transformers,
     .types = kUsualTypes,
     .other_types = {"proportional"},
     .checks_config = true,
     .rules = kTransformersRotary,
     .reads_generation_length = true,
     .has_short_factors = true,
     .longrope_warning = "cached generation that crosses the original length goes wrong there, "
                         "since the factors switch",
     .long_factors_apply = "to every position of a call that is longer than the original length",
     .serve = "transformers serve {path}"},
    {.name = "transformers4",
     .version = "4.57",
     .column = &Engines::transformers4,
     .dicts = Dicts::rope_scaling_only,
     .prefers_type = true,
     .reads_inner_base = false,
     .types = kUsualTypes,
     .needs_inner_length = {"llama3"},
     .needs_type = true,
     .rules = {.longrope_length = LengthPlace::top,
               .yarn_length = LengthPlace::inner,
               .lengths_override_factor = true,
               .longrope_keys = {"attention_factor factor"},
               .yarn_keys = kAllYarnKeys},
     .reads_generation_length = true,
     .has_short_factors = true,
     .long_factors_apply = "to every position of a call that is longer than the original length",
     .serve = "transformers serve --force-model {path}"},
    {.name = "vllm",
     .version = "0.36",
     .column = &Engines::vllm,
     .types = {"default linear dynamic yarn llama3 longrope su mrope"},
     .other_types = {"proportional ntk deepseek_yarn"},
     .checks_config = true,
     .rules = {.longrope_keys = kMscales,
               .yarn_keys = kAllYarnKeys,
               .latent_yarn_keys = kPlainYarnKeys,
               .attention_factor_of_1_drops_softmax = true,
               .dynamic = Dynamic::never,
               .fixed_table = true,
               .needs_float_linear_factor = true,
               .sections_need_yarn = true,
               .longrope_needs_keys = true},
     .temperature = TemperaturePlace::own_dict,
     .length_key = LengthKey::least,
     .factor_lengthens = FactorLengthens::linear_and_dynamic,
     .params_file = ParamsFile::with_consolidated_weights,
     .reads_encoder_length = true,
     .long_factors_apply = "to every request, once --max-model-len exceeds the original length",
     .serve = "vllm serve {path} --max-model-len {length}"},
    {.name = "sglang",
     .version = "1.0",
     .column = &Engines::sglang,
     .types = kUsualTypes,
     .other_types = {"proportional deepseek_yarn"},
     .needs_inner_length = {"su"},
     .checks_config = true,
     .rules = {.longrope_length = LengthPlace::inner,
               .yarn_length = LengthPlace::inner,
               .longrope_keys = kMscales,
               .yarn_keys = {"beta_fast beta_slow mscale mscale_all_dim attn_factor truncate"},
               .latent_yarn_keys = {"beta_fast beta_slow mscale mscale_all_dim attn_factor"},
               .dynamic = Dynamic::always,
               .needs_float_linear_factor = true,
               .sections_need_yarn = true,
               .sections_refuse_mscale = true},
     .temperature = TemperaturePlace::length_on_top,
     .length_key = LengthKey::first,
     .factor_lengthens = FactorLengthens::without_inner_length,
     .params_file = ParamsFile::with_no_other_weights,
     .has_short_factors = true,
     .switches_by_batch = true,
     .longrope_warning =
         "a prompt that is prefilled in chunks gets the short factors for its first "
         "ones, since each batch chooses",
     .long_factors_apply = "to a whole batch, if any position in it passes the original length",
     .serve = "python -m sglang.launch_server --model-path {path} --context-length {length}"},
    {.name = "llama.cpp",
     .version = "b9222",
     .column = &Engines::llama_cpp,
     .dicts = Dicts::rope_parameters_first,
     .rules = {.latent_yarn_keys = {"mscale_all_dim"}, .mscale_is_all_dim = true},
     .takes_gguf = true,
     .long_factors_apply = "to every request, once the context size exceeds the original length",
     .serve = "llama-server --model {path} --ctx-size {length}"},
    {.name = "mlx",
     .version = "mlx-lm 0.32",
     .column = &Engines::mlx,
     .dicts = Dicts::rope_scaling_only,
     .falls_back_to_scaling = false,
     .prefers_type = true,
     .reads_inner_base = false,
     .types = {"default linear dynamic yarn llama3 longrope mrope"},
     .other_types = {"proportional deepseek_yarn"},
     .needs_inner_length = {"longrope"},
     .rules = {.longrope_length = LengthPlace::inner,
               .yarn_length = LengthPlace::inner,
               .yarn_length_otherwise = 4096,
               .llama3_length_otherwise = 8192,
               .has_llama3_band = true,
               .only_long_factors = true,
               .yarn_keys = kPlainYarnKeys,
               .takes_mscale_alone = true},
     .long_factors_apply = "always",
     .serve = "mlx_lm.server --model {path}"},
    {.name = "tensorrt-llm",
     .version = "1.x, PyTorch backend",
     .column = &Engines::tensorrt_llm,
     .prefers_type = true,
     .types = {"default linear dynamic yarn llama3 longrope mrope"},
     .rules = {.longrope_length_otherwise = 1024,
               .yarn_length_otherwise = 1024,
               .llama3_length_otherwise = 1024,
               .has_llama3_band = true,
               .yarn_keys = kPlainYarnKeys,
               .takes_mscale_alone = true},
     .factor_lengthens = FactorLengthens::linear_and_dynamic,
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

Words RotaryRules::yarn_keys_for(bool latent) const {
  return latent && !latent_yarn_keys.text.empty() ? latent_yarn_keys : yarn_keys;
}

EngineSupport Engine::support(std::string_view family) const {
  return column == nullptr ? EngineSupport{} : find_family(family).engines.*column;
}

RotaryRules Engine::rules_for(std::string_view family) const {
  const EngineSupport found = support(family);
  const RotaryCode code = found.code;
  RotaryRules own = rules;
  if (takes_gguf && find_family(family).rope.has_temperature) {
    own.yarn_keys = {"beta_fast beta_slow mscale_all_dim"};
    own.takes_mscale_alone = true;
  }
  if (code == RotaryCode::own) return own;
  if (code == RotaryCode::own_yarn) {
    if (found.takes == Takes::plain_yarn) own.yarn_keys = {"beta_fast beta_slow truncate"};
    // Where the engine has none for latent attention, the model's code brings DeepSeek's.
    if (own.latent_yarn_keys.text.empty()) own.latent_yarn_keys = kPlainYarnKeys;
    return own;
  }
  RotaryRules borrowed = kTransformersRotary;
  // It is given the one dict of the full layers.
  if (code == RotaryCode::transformers_once) borrowed.misses_truncate_by_layer_type = false;
  return borrowed;
}

bool Engine::takes_attention_factor(std::string_view family) const {
  return takes_gguf || (!rules.longrope_keys.text.empty() && !support(family).bare_longrope);
}

Restriction Engine::restriction(std::string_view family) const {
  switch (support(family).takes) {
    case Takes::unknown:
      throw InputError("it is not known whether {} runs a scaling for {}; {}", name, family,
                       way_out(family));
    case Takes::no_model:
      throw InputError("{} has no model for {}; {}", name, family, way_out(family));
    case Takes::nothing:
      throw InputError("{} reads no scaling for {}; {}", name, family, way_out(family));
    case Takes::no_export:
      throw InputError("there is no export of {} for {}; {}", family, name, way_out(family));
    case Takes::plain_yarn:
      return rules_for(family).yarn_keys.has("truncate") ? Restriction::untruncated_plain_yarn
                                                         : Restriction::plain_yarn;
    case Takes::yarn: {
      const bool latent = find_family(family).attention == &kLatentAttention;
      const Words keys = rules_for(family).yarn_keys_for(latent);
      if (keys.has("truncate")) return Restriction::untruncated_yarn;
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
