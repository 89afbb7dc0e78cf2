#include "eval/model/architecture.h"

#include "eval/model/estimate.h"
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
  for (const auto& [key, value] : text.items()) {
    if (value.is_number()) spelling.numbers[key] = {value, value.is_number_float()};
  }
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

}  // namespace

Architecture parse_architecture(const Json& json, const std::string& source) {
  const TextConfig text = read_text_config(json, source);
  const Fields config = text.fields();
  if (config.has("n_positions") || config.has("type_vocab_size") || config.flag("alibi", false)) {
    throw InputError("{}: \"{}\" has no rotary embedding to extend", source, text.model_type);
  }
  Architecture model{.model_type = text.model_type,
                     .vocabulary = config.count("vocab_size"),
                     .hidden = config.count("hidden_size"),
                     .layers = config.count("num_hidden_layers"),
                     .states_head_dim = config.has("head_dim"),
                     .spelling = spelling_of(json),
                     .rope_settings = text.rope,
                     .estimated = !text.family->runs};
  if (model.estimated) {
    model.rotary_width = estimate_rotary_width(text);
    model.size = estimate_size(text);
  } else {
    const ModelConfig shape = read_shape(text);
    model.rotary_width = shape.rotary_width;
    model.size = measure_model(shape);
  }
  if (model.rotary_width < 2 || model.rotary_width > kMaxHeadDim) {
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
