#include "search/export/gguf_scaling.h"

#include <cmath>

#include "kernels/error.h"
#include "search/engines/faults.h"

namespace ropesearch {
namespace {

void check_shape(const Gguf& gguf, const std::string& architecture, const ExportRequest& request,
                 const Source& source) {
  const std::string name = gguf.path().string();
  const Architecture& model = source.model;
  const auto expect = [&](const char* key, double wanted, double otherwise) {
    const double found = gguf.number(architecture + key).value_or(otherwise);
    if (static_cast<float>(found) == static_cast<float>(wanted)) return;
    throw InputError("{} is not this model: its {}{} is {}, and the model's {}", name, architecture,
                     key, found, wanted);
  };
  const auto width = static_cast<double>(model.rotary_width);
  // The layers that predict further tokens are counted among the blocks.
  const double predicting = gguf.number(architecture + ".nextn_predict_layers").value_or(0);
  expect(".block_count", static_cast<double>(model.layers) + predicting, 0);
  expect(".embedding_length", static_cast<double>(model.hidden), 0);
  expect(".rope.dimension_count", width, width);
  expect(".rope.freq_base", source.rotary.base, kDefaultBase);
  if (const auto fault = find_base_fault(*request.engine, model, source.rotary.base))
    throw InputError("{}", *fault);
}

void write_vector(Gguf& gguf, const std::string& architecture, const Source& source) {
  if (Words{"llama granite mistral3"}.has(architecture)) {
    gguf.add_vector("rope_freqs.weight", source.at_long.factors);
    // The temperature on the queries goes by it.
    if (const int64_t step = source.model.rope_settings.temperature_step; step > 0)
      gguf.set(architecture + ".rope.scaling.original_context_length", static_cast<uint32_t>(step));
  } else if (architecture == "phi3") {
    gguf.add_vector("rope_factors_long.weight", source.at_long.factors);
    gguf.add_vector("rope_factors_short.weight", source.at_long.factors);
    gguf.set("phi3.rope.scaling.original_context_length", static_cast<uint32_t>(source.length));
  } else {
    throw InputError(
        "{}: factor vectors are written only for llama.cpp's llama, granite, mistral3 and phi3 "
        "architectures, and this is {}",
        gguf.path().string(), architecture);
  }
}

// One factor for all pairs, or a new base. Sliding layers may follow neither.
std::optional<Form> write_closed_form(Gguf& gguf, const std::string& architecture,
                                      const Source& source) {
  const Rotary& rotary = source.rotary;
  const double last = source.at_long.factors.back();
  if (source.model.size.sliding_layers > 0 || rotary.pairs < 2) return std::nullopt;
  if (equivalent(linear_scaling(rotary, last), source.at_long)) {
    gguf.set(architecture + ".rope.scaling.type", "linear");
    gguf.set(architecture + ".rope.scaling.factor", static_cast<float>(last));
    return Form::linear;
  }
  if (!equivalent(ntk_scaling(rotary, last), source.at_long)) return std::nullopt;
  const auto pairs = static_cast<double>(rotary.pairs);
  gguf.set(architecture + ".rope.freq_base",
           static_cast<float>(rotary.base * std::pow(last, pairs / (pairs - 1))));
  return Form::base;
}

}  // namespace

Form rescale(Gguf& gguf, const ExportRequest& request, const Source& source) {
  const Restriction restriction = request.engine->restriction(source.model.model_type);
  const std::string architecture = gguf.text("general.architecture").value_or("");
  check_shape(gguf, architecture, request, source);
  const std::string scaling = architecture + ".rope.scaling.";
  gguf.erase_starting_with(scaling);
  gguf.erase_starting_with(architecture + ".rope.scale_linear");
  gguf.erase_starting_with("rope_f");  // rope_freqs, rope_factors_long and rope_factors_short.
  gguf.set(architecture + ".context_length", static_cast<uint32_t>(source.length));
  const double attention = source.at_long.attention_factor;
  if (frees_factors(restriction)) {
    write_vector(gguf, architecture, source);
    gguf.set(scaling + "attn_factor", static_cast<float>(attention));
    return Form::fixed;
  }
  if (const std::optional<Form> form = write_closed_form(gguf, architecture, source)) return *form;
  const YarnFit fit = as_yarn(request, source);
  gguf.set(scaling + "type", "yarn");
  gguf.set(scaling + "factor", static_cast<float>(fit.factor));
  gguf.set(scaling + "original_context_length", static_cast<uint32_t>(fit.original_length));
  gguf.set(scaling + "attn_factor",
           static_cast<float>(attention / yarn_attention_factor(fit.factor)));
  return Form::yarn;
}

}  // namespace ropesearch
