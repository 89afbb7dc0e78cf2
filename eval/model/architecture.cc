#include "eval/model/architecture.h"

#include <cmath>

#include "eval/model/unlisted.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

Json scaling_in(const Json& config) {
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    const Json dict = config.value(key, Json());
    if (dict.is_object() && !dict.empty()) return dict.value("full_attention", dict);
  }
  return Json::object();
}

Spelling spelling_of(const Json& whole) {
  const bool nested = whole.value("text_config", Json()).is_object();
  const Json& text = nested ? whole["text_config"] : whole;
  Spelling spelling{.nested = nested,
                    .empty_scaling = text.value("rope_scaling", Json()) == Json::object()};
  spelling.allows_global_access = text.value(kGlobalAccessKey, Json()) == true;
  for (const auto& [key, value] : text.items()) {
    if (value.is_number() && std::isfinite(value.get<double>()))
      spelling.numbers[key] = {value, value.is_number_float()};
  }
  if (Json dict = text.value(kTemperatureDictKey, Json());
      dict.is_object() && dict["beta"].is_number() && dict[kOriginalLengthKey].is_number_integer())
    spelling.temperature.emplace(dict["beta"], dict[kOriginalLengthKey]);
  const Json inner = scaling_in(text);
  const Json outer = scaling_in(whole);
  if (!inner.is_object() || !outer.is_object()) return spelling;
  spelling.whole_factor = inner.value("factor", Json()).is_number_integer();
  for (const char* key : {"factor", "long_factor"}) {
    if (outer.contains(key) && outer[key] != inner.value(key, Json()))
      spelling.stray_scaling = true;
  }
  return spelling;
}

bool has_other_positions(const Fields& config) {
  const bool rotates = std::ranges::any_of(config.keys(), [](const std::string& key) {
    return key.starts_with("rope") || key.starts_with("rotary");
  });
  return config.flag("alibi", false) ||
         (!rotates && (config.has("n_positions") || config.has("type_vocab_size")));
}

void read_listed(const TextConfig& text, Architecture& model) {
  const ModelConfig shape = read_shape(text);
  model.rotary_width = shape.rotary_width;
  model.size = measure_model(shape);
  model.layers_without_rope =
      std::ranges::count(shape.kinds, LayerRotary::none, &LayerKind::rotary) -
      model.size.linear_layers;
}

}  // namespace

RopeConfig Architecture::rope() const {
  if (rotary_width < 2) {
    throw InputError("{}: its rotary embedding is not known: {}", rope_settings.source,
                     not_known.rotary);
  }
  return with_trained_length(make_rope_config(rope_settings, rotary_width), trained);
}

Architecture parse_architecture(const Json& json, const std::string& source) {
  const TextConfig text = read_text_config(json, source);
  const Fields config = text.fields();
  if (has_other_positions(config)) {
    throw InputError("{}: \"{}\" has no rotary embedding to extend", source, text.model_type);
  }
  Architecture model{.model_type = text.model_type,
                     .vocabulary = config.count("vocab_size", 0),
                     .hidden = config.count("hidden_size", 0),
                     .layers = config.count("num_hidden_layers", 0),
                     .states_head_dim = config.has("head_dim"),
                     .spelling = spelling_of(json),
                     .rope_settings = text.rope,
                     .trained = find_trained_length(text)};
  (text.family->runs ? read_listed : read_unlisted)(text, model);
  if (model.rotary_width > kMaxHeadDim) {
    throw InputError("{}: the rotary width is {}; expected 2 to {}", source, model.rotary_width,
                     kMaxHeadDim);
  }
  return model;
}

Architecture read_architecture(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  return parse_architecture(read_json(path), path.string());
}

}  // namespace ropesearch
