#include "eval/model/text_config.h"

#include "kernels/error.h"

namespace ropesearch {

int64_t TextConfig::head_dim() const {
  const Fields config = fields();
  return config.count("head_dim",
                      config.count("hidden_size") / config.count("num_attention_heads"));
}

TextConfig read_text_config(const Json& whole, const std::string& source) {
  const bool nested = Fields(whole, source).has("text_config");
  TextConfig text{.source = nested ? source + ": text_config" : source,
                  .json = nested ? whole["text_config"] : whole};
  text.model_type = text.fields().text("model_type", Fields(whole, source).text("model_type", ""));
  if (text.model_type.empty()) throw InputError("{}: \"model_type\" is missing", text.source);
  text.family = &find_family(text.model_type);
  // A null that is written out stays, as it does in transformers.
  const auto supply = [&](const std::vector<ConfigKey>& defaults) {
    for (const auto& [key, value] : defaults) text.json.emplace(key, json_of(value));
  };
  supply(text.family->defaults);
  if (nested) {
    supply(text.family->nested_defaults);
    const Fields outer(whole, source);
    const Wrapper* wrapper = find_wrapper(outer.text("model_type", ""));
    if (outer.flag("tie_word_embeddings", wrapper != nullptr && wrapper->tied_embeddings))
      text.json["tie_word_embeddings"] = true;
  }
  for (const std::string& key : text.fields().keys()) {
    if (text.family->unread_keys.has(key)) text.json.erase(key);
  }
  const Fields config = text.fields();
  const char* usual = text.family->rope.parameters;
  if (usual != nullptr && !config.has("rope_parameters") && !config.has("rope_scaling"))
    text.json["rope_parameters"] = Json::parse(usual);
  text.rope = parse_rope_settings(text.fields(), text.family->rope);
  return text;
}

Json json_of(const ConfigValue& value) {
  return std::visit([](const auto& held) { return Json(held); }, value);
}

}  // namespace ropesearch
