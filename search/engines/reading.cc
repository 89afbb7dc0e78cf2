// A config is rewritten into the one that means, to our reader, what it means to the engine.
#include "search/engines/reading.h"

#include <fmt/ranges.h>

#include <sstream>

#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr const char* kOriginal = "original_max_position_embeddings";
constexpr const char* kLength = "max_position_embeddings";
constexpr const char* kAttention = "attention_factor";

// Reads every key that any engine does. Its reading is what the config says.
constexpr Engine kLiteral{
    .dicts = {"rope_scaling rope_parameters"},
    .type_keys = {"rope_type type"},
    .original_places = {"top inner"},
    .longrope_keys = {"attention_factor factor long_mscale short_mscale"},
    .yarn_keys =
        {"beta_fast beta_slow mscale mscale_all_dim attention_factor attn_factor truncate"},
    .has_short_factors = true};

// The first of the keys that holds something.
Json first_of(const Json& object, Words keys) {
  std::istringstream words{std::string(keys.text)};
  for (std::string key; words >> key;) {
    if (object.contains(key) && !object[key].empty()) return object[key];
  }
  return {};
}

Words original_places(const Engine& engine, const std::string& type, const std::string& family) {
  if (engine.name == "transformers4" && type != "longrope") return {"inner"};
  if (engine.name == "transformers" && family == "gemma3_text") return {"inner"};
  if (engine.name == "mlx" && family == "phi3") return {"top"};
  return engine.original_places;
}

bool reads(const Engine& engine, const std::string& type, const std::string& key) {
  if (Words{"type rope_type rope_theta original_max_position_embeddings"}.has(key)) return true;
  if (type == "longrope") {
    return Words{"short_factor long_factor"}.has(key) || engine.longrope_keys.has(key);
  }
  if (type == "llama3") return Words{"factor low_freq_factor high_freq_factor"}.has(key);
  return (key == "factor" && type != "default") || (type == "yarn" && engine.yarn_keys.has(key));
}

std::string type_of(const Engine& engine, const Json& dict) {
  const Json named = first_of(dict, engine.type_keys);
  const std::string type = named.is_string() ? named.get<std::string>() : "default";
  return type == "su" ? "longrope" : type;
}

// In silence. For llama.cpp, it is the converter that writes nothing.
bool drops(const Engine& engine, const std::string& type, const std::string& family) {
  if (!engine.takes_gguf) return engine.no_scaling.has(family);
  return type == "dynamic" || (type == "longrope" && !Words{"phi3 minicpm"}.has(family));
}

void settle_keys(const Engine& engine, const Outline& model, const std::string& type, Json& dict) {
  if (!Words{"longrope yarn llama3"}.has(type)) return;
  const Json places = {{"top", model.config.value(kOriginal, Json())},
                       {"inner", dict.value(kOriginal, Json())}};
  dict[kOriginal] = first_of(places, original_places(engine, type, model.family));
  if (type != "longrope") return;
  if (dict[kOriginal].is_null() && engine.original_otherwise > 0) {
    dict[kOriginal] = engine.original_otherwise;
  }
  if (engine.name == "transformers4" && !places["top"].is_null() &&
      !dict.contains("mscale_all_dim"))
    dict.erase("factor");
  dict[kAttention] = first_of(dict, {"attention_factor long_mscale"});
}

int64_t max_length(const Engine& engine, const Fields& dict, const Reading& reading,
                   int64_t stated) {
  const bool multiplies =
      engine.name == "sglang"
          ? !dict.has(kOriginal) && reading.type != "llama3"
          : engine.name == "vllm" && (reading.type == "linear" || reading.type == "dynamic");
  const double factor = multiplies ? dict.positive("factor", 1) : 1;
  return std::llround(std::min<double>(static_cast<double>(stated) * factor, INT32_MAX));
}

// Throws InputError for a dict that cannot be run.
void resolve(const Engine& engine, const Outline& model, Reading& reading) {
  Json given = first_of(model.config, engine.dicts);
  if (given.is_null()) given = Json::object();
  const Fields given_fields(given, model.source);
  reading.type = type_of(engine, given);
  if (drops(engine, reading.type, model.family)) reading.type = "default";

  const bool latent = Fields(model.config, model.source).has("kv_lora_rank");
  Json dict = Json::object();
  for (const auto& [key, value] : given.items()) {
    if (reads(engine, reading.type, key) || (latent && Words{"factor mscale_all_dim"}.has(key))) {
      dict[key] = value;
    } else {
      reading.ignored_keys.push_back(key);
    }
  }
  dict["rope_type"] = reading.type;
  settle_keys(engine, model, reading.type, dict);
  const Fields kept(dict, model.source);
  if (kept.has("attn_factor") && !kept.has(kAttention)) {
    dict[kAttention] =
        kept.positive("attn_factor") * yarn_attention_factor(kept.positive("factor", 1));
  }
  const Json seen = {{kLength, model.config.value(kLength, Json())},
                     {"rope_theta", model.config.value("rope_theta", Json())},
                     {"kv_lora_rank", model.config.value("kv_lora_rank", Json())},
                     {"rope_scaling", dict}};
  const RopeConfig rope = read_rope_config(Fields(seen, model.source), model.rotary_width);
  reading.base = rope.rotary.base;
  reading.original_length = kept.count(kOriginal, rope.max_positions);
  reading.max_length = max_length(engine, given_fields, reading, rope.max_positions);
  reading.at_long = rope.scaling(reading.max_length);
  const bool switches = engine.has_short_factors || reading.type != "longrope";
  reading.at_short = switches ? rope.scaling(1) : reading.at_long;
  if (engine.has_short_factors && kept.has("short_mscale") && !given_fields.has(kAttention)) {
    reading.at_short.attention_factor = static_cast<float>(kept.positive("short_mscale"));
  }
}

void find_conflicts(const Json& config, Findings& findings) {
  const Json dict = first_of(config, kLiteral.dicts);
  const auto compare = [&](const char* what, const Json& one, const Json& other) {
    if (one.is_null() || other.is_null() || one == other) return;
    findings.faults.push_back(
        fmt::format("{} conflict: {:.60} and {:.60}; engines choose differently", what, one.dump(),
                    other.dump()));
  };
  const auto inner = [&](const char* key) { return first_of(dict, {key}); };
  if (!first_of(config, {"rope_scaling"}).is_null() &&
      !first_of(config, {"rope_parameters"}).is_null()) {
    findings.faults.emplace_back(
        "rope_scaling and rope_parameters are both present, and engines disagree on which counts; "
        "keep one");
  }
  compare("type and rope_type", inner("type"), inner("rope_type"));
  compare("the two rope_theta", first_of(config, {"rope_theta"}), inner("rope_theta"));
  compare("the two original_max_position_embeddings", first_of(config, {kOriginal}),
          inner(kOriginal));
  compare("attention_factor and long_mscale", inner(kAttention), inner("long_mscale"));
  if (!inner("start_tokens").is_null() && inner("start_tokens") != 0) {
    findings.faults.emplace_back(
        "no engine reads start_tokens; export the run's exportable winner");
  }
}

void compare_readings(const Engine& engine, const Reading& meant, Reading& real) {
  const auto fault = [&](const char* what, const auto& found, const auto& said) {
    real.findings.faults.push_back(
        fmt::format("{} will use {} {}, where the config says {}", engine.name, what, found, said));
  };
  const auto differ = [](float one, float other) { return !equivalent({{one}}, {{other}}); };
  if (real.base != meant.base) fault("the base", real.base, meant.base);
  if (real.type != meant.type) {
    fault("the type", real.type, meant.type);
    if (engine.takes_gguf && meant.type == "longrope") {
      real.findings.faults.back() +=
          ": its converter drops it in silence. Use `ropesearch export --engine llama.cpp`";
    }
    return;
  }
  if (real.original_length != meant.original_length) {
    fault("the original length", real.original_length, meant.original_length);
  } else if (real.type == "yarn" && !equivalent({real.at_long.factors}, {meant.at_long.factors})) {
    fault("YaRN's band without", fmt::format("{}", fmt::join(real.ignored_keys, ", ")),
          "otherwise");
  }
  if (differ(real.at_long.attention_factor, meant.at_long.attention_factor)) {
    fault("the attention factor", real.at_long.attention_factor, meant.at_long.attention_factor);
  }
  if (real.max_length > meant.max_length && meant.original_length < meant.max_length) {
    fault("the length", real.max_length, meant.max_length);
  }
}

void find_engine_faults(const Engine& engine, const Outline& model, Reading& reading) {
  auto& [faults, warnings] = reading.findings;
  const Json dict = first_of(model.config, engine.dicts);
  if (reading.type == "longrope") {
    if (!engine.takes_vector(model.family)) {
      faults.push_back(
          fmt::format("{} takes no factor vector for {}; use YaRN", engine.name, model.family));
    }
    if (engine.bare_longrope.has(model.family) && dict.size() != 3) {
      faults.emplace_back(
          "Phi-3 in transformers 4 takes exactly type, short_factor and long_factor");
    }
    if (engine.name == "mlx" && model.family != "phi3" && !dict.contains(kOriginal)) {
      faults.push_back(fmt::format("mlx needs {} inside rope_scaling", kOriginal));
    }
    if (engine.name == "transformers" && reading.original_length < reading.max_length) {
      warnings.emplace_back(
          model.family == "gemma3_text"
              ? "Gemma 3 can raise on its second long pass; `export --static` avoids that"
              : "cached generation that crosses the original length goes wrong there, since the "
                "factors switch; `export --static` avoids that");
    }
  }
  if (engine.name == "transformers" && Words{"mixtral minimax"}.has(model.family) &&
      reading.type != "default" && first_of(model.config, {"head_dim"}).is_null()) {
    faults.emplace_back("this family needs head_dim written out to take a scaling");
  }
  if (!first_of(model.config, {kDualChunkKey}).is_null() &&
      !Words{"vllm sglang"}.has(engine.name)) {
    warnings.push_back(fmt::format("{} ignores {}, and runs ordinary attention at every length",
                                   engine.name, kDualChunkKey));
  }
  if (reading.type == "yarn" && reading.max_length == reading.original_length &&
      reading.at_long.factors.back() > 1) {
    warnings.push_back(fmt::format(
        "YaRN's factor applies, but {} is still the original {}; raise it to use the longer window",
        kLength, reading.max_length));
  }
}

}  // namespace

Reading read_as(const Engine& engine, const Outline& model) {
  Reading reading;
  find_conflicts(model.config, reading.findings);
  try {
    Reading meant;
    resolve(kLiteral, model, meant);
    resolve(engine, model, reading);
    compare_readings(engine, meant, reading);
    find_engine_faults(engine, model, reading);
  } catch (const InputError& error) {
    reading.findings.faults.emplace_back(error.what());
  }
  return reading;
}

}  // namespace ropesearch
