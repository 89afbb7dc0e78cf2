#include "search/export/form.h"

#include "kernels/error.h"

namespace ropesearch {

Form choose_form(const ExportRequest& request, const Source& source) {
  const Engine& engine = *request.engine;
  if (!frees_factors(engine.restriction(source.model.model_type))) return Form::yarn;
  const bool nothing_switches = source.length == source.rotary.original_length;
  return request.static_form || engine.takes_gguf || nothing_switches ? Form::fixed
                                                                      : Form::portable;
}

void refuse(const ExportRequest& request, const Source& source, const std::string& why) {
  const std::string_view engine = request.engine->name;
  throw InputError(
      "{} would not run what was scored: {}. {}", engine, why,
      request.static_form && !request.engine->takes_attention_factor(source.model.model_type)
          ? "Leave out --static"
          : fmt::format("Search again with --engine {}", engine));
}

YarnFit as_yarn(const ExportRequest& request, const Source& source) {
  const Restriction restriction = request.engine->restriction(source.model.model_type);
  YarnFit fit = nearest_yarn(source.rotary, source.at_long, restriction, source.length);
  if (!equivalent(fit.scaling, source.at_long)) {
    refuse(request, source,
           fmt::format("for {} it takes only YaRN's parameters", source.model.model_type));
  }
  if (!equivalent(restricted(fit.scaling, restriction, source.rotary, 1), source.at_long)) {
    refuse(
        request, source,
        fmt::format("for {} it takes only YaRN's own attention factor", source.model.model_type));
  }
  return fit;
}

}  // namespace ropesearch
