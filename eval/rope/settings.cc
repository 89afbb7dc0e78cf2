#include "eval/rope/settings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr std::pair<std::string_view, RopeType> kTypeNames[] = {
    {"default", RopeType::plain},      {"linear", RopeType::linear},
    {"dynamic", RopeType::dynamic},    {"yarn", RopeType::yarn},
    {"llama3", RopeType::llama3},      {"longrope", RopeType::longrope},
    {"su", RopeType::longrope},        {"mrope", RopeType::plain},
    {"deepseek_yarn", RopeType::yarn}, {"proportional", RopeType::proportional}};

void read(const Fields& from, const std::string& key, std::optional<std::string>& value) {
  value = from.text(key);
}
void read(const Fields& from, const std::string& key, std::optional<bool>& value) {
  value = from.flag(key, false);
}
void read(const Fields& from, const std::string& key, std::optional<double>& value) {
  value = key.starts_with("mscale") ? from.number(key) : from.positive(key);
}
void read(const Fields& from, const std::string& key, std::optional<int64_t>& value) {
  value = from.count(key, {}, key == "start_tokens" ? 0 : 2);
}
void read(const Fields& from, const std::string& key, std::optional<std::vector<float>>& value) {
  value = from.positives(key);
}
void read(const Fields& from, const std::string& key, std::optional<DualChunkSettings>& value) {
  const Fields dict = from.object(key);
  value = DualChunkSettings{{dict.count("chunk_size"), dict.count("local_size", {}, 0)}};
  if (dict.has(kOriginalLengthKey)) read(dict, kOriginalLengthKey, value->original_length);
}

// Reads a key if it is there, and keeps the first error in `malformed`.
auto reader(const Fields& from, std::string& malformed) {
  return [&](const std::string& key, auto& value) {
    try {
      if (from.has(key)) read(from, key, value);
    } catch (const InputError& error) {
      if (malformed.empty()) malformed = error.what();
    }
  };
}

bool is_proportional(const RopeParameters& dict) {
  return dict.rope_type.value_or(dict.type.value_or("")) == name_of(RopeType::proportional);
}

std::optional<RopeParameters> parse_parameters(const Fields& dict, const RopeDialect& dialect) {
  RopeParameters parameters{.source = dict.source(), .keys = dict.keys()};
  if (parameters.keys.empty()) return std::nullopt;
  std::erase(parameters.keys, kPartialKey);  // It belongs to the shape.
  if (dialect.has_temperature) {
    std::erase(parameters.keys, kTemperatureKey);
    std::erase(parameters.keys, kLengthKey);
  }
  RopeParameters::fields(parameters, reader(dict, parameters.malformed));
  for (std::optional<std::string>* name : {&parameters.rope_type, &parameters.type}) {
    if (dialect.yarn_means_longrope && *name == "yarn") *name = "longrope";
  }
  if (is_proportional(parameters)) parameters.turning_share = dict.positive(kPartialKey, 1);
  return parameters;
}

bool scaling_counts(const RopeSettings& settings) {
  const auto& scaling = settings.rope_scaling;
  return scaling && (scaling->rope_type || scaling->type || !settings.rope_parameters);
}

double read_local_base(const Fields& config, const RopeDialect& dialect) {
  const char* key = dialect.local_base_key;
  const double flat =
      key != nullptr ? config.positive(key, dialect.local_base) : dialect.local_base;
  if (!config.has("rope_parameters")) return flat;
  const Fields by_type = config.object("rope_parameters");
  if (!by_type.has("sliding_attention")) return flat;
  const Fields local = by_type.object("sliding_attention");
  if (local.text("rope_type", local.text("type", "default")) != "default") {
    throw InputError("{}: a scaling of the sliding layers is not implemented", local.source());
  }
  return local.positive("rope_theta", flat);
}

// Fills both dicts, and returns the object that the one that counts was read from.
std::optional<Fields> read_dicts(const Fields& config, RopeSettings& settings) {
  std::optional<Fields> scaling;
  std::optional<Fields> parameters;
  if (config.has("rope_scaling")) {
    scaling = config.object("rope_scaling");
    settings.rope_scaling = parse_parameters(*scaling, settings.dialect);
    if (settings.dialect.only_by_layer_type && settings.rope_scaling) {
      settings.malformed = fmt::format(
          "{}: this family does not read it; move it under \"full_attention\" in rope_parameters",
          scaling->source());
    }
  }
  if (config.has("rope_parameters")) {
    parameters = config.object("rope_parameters");
    const bool by_type = parameters->has("full_attention");
    if (by_type) parameters = parameters->object("full_attention");
    settings.rope_parameters = parse_parameters(*parameters, settings.dialect);
    if (!by_type && settings.dialect.by_layer_type() && settings.rope_parameters) {
      settings.malformed = fmt::format(
          "{}: transformers ignores this dict, since the family keeps one for each type of layer; "
          "move it under \"full_attention\"",
          parameters->source());
    }
    // A `rope_scaling` beside it is laid over the full layers' dict, and leaves their base.
    if (by_type && settings.rope_parameters && !settings.rope_theta)
      settings.rope_theta = settings.rope_parameters->rope_theta;
  }
  return scaling_counts(settings) ? scaling : parameters;
}

// Where GPT-NeoX's own key is absent, transformers takes its default and not the usual key.
std::string find_two_spellings(const Fields& config, const std::optional<Fields>& dict,
                               const char* usual, const char* own, double otherwise) {
  const double taken = config.number(own, dict ? dict->number(usual, otherwise) : otherwise);
  if (config.number(usual, taken) == taken) return "";
  return fmt::format("{}: \"{}\" is {}, but GPT-NeoX reads \"{}\", which is {}; make them equal",
                     config.source(), usual, config.number(usual), own, taken);
}

// transformers 5 lets a `rope_scaling` replace the whole of `rope_parameters`, and with it what
// the weights were trained with.
std::string find_lost_key(const Fields& config, const RopeSettings& settings) {
  if (!scaling_counts(settings) || !settings.rope_parameters || settings.dialect.by_layer_type())
    return "";
  const Fields hidden = config.object("rope_parameters");
  const Fields pasted = config.object("rope_scaling");
  for (const auto& [key, taken] :
       {std::pair{"rope_theta", settings.rope_theta.value_or(kDefaultBase)},
        std::pair{kPartialKey, settings.partial_rotary_factor}}) {
    if (pasted.has(key) || hidden.number(key, taken) == taken) continue;
    return fmt::format(
        "{}: rope_scaling hides rope_parameters, so {} would be {} in place of {}; move its keys "
        "into rope_parameters",
        config.source(), key, taken, hidden.number(key));
  }
  return "";
}

}  // namespace

std::string_view name_of(RopeType type) {
  return std::ranges::find(kTypeNames, type, [](const auto& row) { return row.second; })->first;
}

RopeType RopeParameters::kind() const {
  const std::string named = rope_type.value_or(type.value_or("default"));
  for (const auto& [name, known] : kTypeNames) {
    if (name == named) return known;
  }
  throw InputError(
      "{}: unknown type \"{}\"; expected default, linear, dynamic, yarn, llama3, longrope or "
      "proportional",
      source, named);
}

RopeParameters RopeSettings::parameters() const {
  return scaling_counts(*this) ? *rope_scaling
                               : rope_parameters.value_or(RopeParameters{.source = source});
}

int64_t RopeSettings::rotary_width(int64_t head_dim) const {
  if (partial_rotary_factor > 1) {
    throw InputError("{}: {} is {}; expected at most 1", source, kPartialKey,
                     partial_rotary_factor);
  }
  return static_cast<int64_t>(static_cast<double>(head_dim) * partial_rotary_factor);
}

RopeSettings parse_rope_settings(const Fields& config, const RopeDialect& dialect) {
  RopeSettings settings{.source = config.source(),
                        .dialect = dialect,
                        .latent = config.has("kv_lora_rank"),
                        .chunked = config.has("attention_chunk_size")};
  if (dialect.original_length > 0) settings.original_length = dialect.original_length;
  const auto take = reader(config, settings.malformed);
  take("rope_theta", settings.rope_theta);
  take("rotary_emb_base", settings.rope_theta);
  take(kLengthKey, settings.max_positions);
  take(kOriginalLengthKey, settings.original_length);
  take("start_tokens", settings.start_tokens);
  take(kDualChunkKey, settings.dual_chunks);

  const std::optional<Fields> dict = read_dicts(config, settings);
  if (dialect.base > 0 && !settings.rope_theta && !settings.parameters().rope_theta)
    settings.rope_theta = dialect.base;
  double partial = dialect.partial_rotary_factor;
  if (dialect.rotary_dim && config.has("rotary_dim"))
    partial = config.positive("rotary_dim") / config.positive("head_dim");
  partial = config.positive("rotary_pct", config.positive(kPartialKey, partial));
  if (!is_proportional(settings.parameters()))
    settings.partial_rotary_factor = dict ? dict->positive(kPartialKey, partial) : partial;
  if (dialect.has_temperature && dict && dict->has(kTemperatureKey)) {
    settings.temperature_gain = dict->number(kTemperatureKey);
    settings.temperature_step = settings.original_length.value_or(
        settings.parameters().original_length.value_or(settings.max_positions.value_or(1)));
  }
  if (dialect.by_layer_type()) settings.local_base = read_local_base(config, dialect);

  std::string& malformed = settings.malformed;
  if (malformed.empty()) malformed = find_lost_key(config, settings);
  if (dialect.neox_keys && malformed.empty())
    malformed = find_two_spellings(config, dict, "rope_theta", "rotary_emb_base", kDefaultBase);
  if (dialect.neox_keys && malformed.empty()) {
    malformed =
        find_two_spellings(config, dict, kPartialKey, "rotary_pct", dialect.partial_rotary_factor);
  }
  return settings;
}

std::span<const std::string_view> rope_keys() {
  static constexpr std::string_view kKeys[] = {
      "rope_scaling",     "rope_parameters", "rope_theta", "rotary_emb_base", kLengthKey,
      kOriginalLengthKey, "start_tokens",    kPartialKey,  "rotary_pct",      kDualChunkKey};
  return kKeys;
}

}  // namespace ropesearch
