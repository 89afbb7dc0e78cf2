#include "search/export/form.h"

#include "kernels/error.h"

namespace ropesearch {

Form choose_form(const ExportRequest& request, const Source& source) {
  const Engine& engine = *request.engine;
  const Restriction restriction = engine.restriction(source.model.model_type);
  if (restriction == Restriction::yarn || restriction == Restriction::plain_yarn) return Form::yarn;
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
  YarnFit fit = nearest_yarn(source.rotary, source.at_long);
  if (!equivalent(fit.scaling, source.at_long)) {
    refuse(request, source,
           fmt::format("for {} it takes only YaRN's parameters", source.model.model_type));
  }
  if (request.engine->support(source.model.model_type).takes == Takes::plain_yarn &&
      !equivalent(restricted(fit.scaling, Restriction::plain_yarn, source.rotary, 1),
                  source.at_long)) {
    refuse(
        request, source,
        fmt::format("for {} it takes only YaRN's own attention factor", source.model.model_type));
  }
  return fit;
}

}  // namespace ropesearch
