#include "search/export/gguf_scaling.h"

#include "kernels/error.h"
#include "search/engines/faults.h"

namespace ropesearch {
namespace {

void check_gguf(const Gguf& gguf, const std::string& architecture, const ExportRequest& request,
                const Source& source) {
  const std::string name = request.gguf->string();
  if (gguf.number("split.count").value_or(1) > 1) {
    throw InputError("{} is one part of a split file; join them with llama-gguf-split --merge",
                     name);
  }
  const Architecture& model = source.model;
  const auto expect = [&](const char* key, double wanted, double otherwise) {
    const double found = gguf.number(architecture + key).value_or(otherwise);
    if (static_cast<float>(found) == static_cast<float>(wanted)) return;
    throw InputError("{} is not this model: its {}{} is {}, and the model's {}", name, architecture,
                     key, found, wanted);
  };
  const auto width = static_cast<double>(model.rotary_width);
  expect(".block_count", static_cast<double>(model.layers), 0);
  expect(".embedding_length", static_cast<double>(model.hidden), 0);
  expect(".rope.dimension_count", width, width);
  expect(".rope.freq_base", source.rotary.base, kDefaultBase);
  if (const auto fault = find_base_fault(*request.engine, model, source.rotary.base))
    throw InputError("{}", *fault);
}

}  // namespace

Gguf rescaled_gguf(const ExportRequest& request, const Source& source, Form form) {
  Gguf gguf(*request.gguf);
  const std::string architecture = gguf.text("general.architecture").value_or("");
  check_gguf(gguf, architecture, request, source);
  const std::string scaling = architecture + ".rope.scaling.";
  gguf.erase_starting_with(scaling);
  gguf.erase_starting_with(architecture + ".rope.scale_linear");
  gguf.erase_starting_with("rope_f");  // rope_freqs, rope_factors_long and rope_factors_short.
  gguf.set(architecture + ".context_length", static_cast<uint32_t>(source.length));
  double attention = source.at_long.attention_factor;
  if (form != Form::yarn) {
    if (architecture == "llama") {
      gguf.add_vector("rope_freqs.weight", source.at_long.factors);
    } else if (architecture == "phi3") {
      gguf.add_vector("rope_factors_long.weight", source.at_long.factors);
      gguf.add_vector("rope_factors_short.weight", source.at_long.factors);
      gguf.set(scaling + "original_context_length", static_cast<uint32_t>(source.length));
    } else {
      throw InputError(
          "{}: factor vectors are written only for llama.cpp's llama and phi3 architectures, and "
          "this is {}",
          request.gguf->string(), architecture);
    }
  } else {
    const YarnFit fit = as_yarn(request, source);
    gguf.set(scaling + "type", "yarn");
    gguf.set(scaling + "factor", static_cast<float>(fit.factor));
    gguf.set(scaling + "original_context_length", static_cast<uint32_t>(fit.original_length));
    attention /= yarn_attention_factor(fit.factor);
  }
  gguf.set(scaling + "attn_factor", static_cast<float>(attention));
  return gguf;
}

}  // namespace ropesearch
