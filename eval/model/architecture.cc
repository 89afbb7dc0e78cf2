#include "eval/model/architecture.h"

#include "eval/model/estimate.h"
#include "kernels/error.h"

namespace ropesearch {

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
