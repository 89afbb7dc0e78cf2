#include "eval/rope/spec.h"

#include <charconv>

#include "eval/io/count.h"
#include "eval/rope/rules.h"

namespace ropesearch {
namespace {

struct Spec {
  ScalingRule rule;
  std::optional<int64_t> claimed_length;
};

// `sizes` is empty, :SIZE or :SIZE:LOCAL. The defaults are the paper's.
DualChunks parse_dual_chunks(const std::string& sizes, const RopeConfig& model) {
  const DualChunks shipped = model.scaling(1).dual_chunks;
  if (sizes.empty() && shipped.size > 0) return shipped;
  const size_t colon = sizes.find(':', 1);
  const int64_t size = sizes.empty()
                           ? 3 * model.rotary.original_length / 4
                           : parse_count("scaling", sizes.substr(1, colon - 1), 1, INT32_MAX);
  return {size, colon == std::string::npos
                    ? size / 12
                    : parse_count("scaling", sizes.substr(colon + 1), 0, INT32_MAX)};
}

double parse_argument(const std::string& spec, size_t colon) {
  const char* end = spec.data() + spec.size();
  double value = 0;
  const auto parsed = std::from_chars(spec.data() + colon + 1, end, value);
  if (parsed.ptr != end || !(value >= 1) || !std::isfinite(value)) {
    throw InputError("--scaling {}: expected a number of at least 1 after the colon", spec);
  }
  return value;
}

int64_t times(double factor, int64_t length) {
  return std::llround(factor * static_cast<double>(length));
}

Spec read_file(const fs::path& path, const RopeConfig& model) {
  const RopeSettings settings = read_rope_settings(path, model.dialect);
  Spec spec{make_scaling_rule(settings, model), settings.max_positions};
  if (const RopeParameters dict = settings.parameters(); !spec.claimed_length && dict.factor) {
    const int64_t inner = dict.original_length.value_or(model.rotary.original_length);
    spec.claimed_length = times(*dict.factor, settings.original_length.value_or(inner));
  }
  return spec;
}

// Null for a name that is no closed form of a factor.
ScalingRule closed_form(const std::string& name, const Rotary& rotary,
                        const std::function<double()>& factor) {
  if (name == "linear") return always(linear_scaling(rotary, factor()));
  if (name == "ntk") return always(ntk_scaling(rotary, factor()));
  if (name == "dynamic") return dynamic_rule(rotary, factor());
  if (name == "yarn") return always(yarn_scaling(rotary, factor()));
  if (name == "mrrope") return always(mrrope_scaling(rotary, factor()));
  if (name == "tailspline") return always(tailspline_scaling(rotary, factor()));
  return nullptr;
}

Spec parse(const std::string& spec, const RopeConfig& model) {
  const Rotary& rotary = model.rotary;
  const size_t dual = ("+" + spec).rfind("+dca");
  if (dual != std::string::npos && (spec.size() == dual + 3 || spec[dual + 3] == ':') &&
      !fs::exists(spec)) {
    return {with_dual_chunks(parse(dual == 0 ? "model" : spec.substr(0, dual - 1), model).rule,
                             parse_dual_chunks(spec.substr(dual + 3), model), 0,
                             "--scaling " + spec)};
  }
  if (spec == "model") return {model.scaling, model.max_positions};
  if (spec == "none") return {always(no_scaling(rotary)), rotary.original_length};
  if (const size_t colon = spec.find(':'); colon != std::string::npos) {
    const std::string name = spec.substr(0, colon);
    const auto argument = [&] { return parse_argument(spec, colon); };
    if (name == "base") return {always(base_scaling(rotary, argument()))};
    if (ScalingRule rule = closed_form(name, rotary, argument))
      return {std::move(rule), times(argument(), rotary.original_length)};
  }
  if (fs::is_directory(spec)) return read_file(fs::path(spec) / "rope_scaling.json", model);
  if (fs::exists(spec)) return read_file(spec, model);
  throw InputError(
      "--scaling {}: no such file or form; expected model, none, linear:F, ntk:F, dynamic:F, "
      "yarn:F, mrrope:F, tailspline:F, base:B, dca, a run folder or a JSON file",
      spec);
}

}  // namespace

ScalingRule parse_scaling(const std::string& spec, const RopeConfig& model) {
  ScalingRule rule = checked(parse(spec, model).rule, "--scaling " + spec);
  if (rule(1).dual_chunks.size > 0 && !model.takes_dual_chunks) {
    throw InputError(
        "--scaling {}: Dual Chunk Attention is not implemented for latent or chunked attention",
        spec);
  }
  return rule;
}

std::optional<int64_t> claimed_length(const std::string& spec, const RopeConfig& model) {
  return parse(spec, model).claimed_length;
}

}  // namespace ropesearch
