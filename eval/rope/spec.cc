#include "eval/rope/spec.h"

#include <cctype>
#include <charconv>

#include "eval/io/count.h"
#include "eval/rope/rules.h"

namespace ropesearch {
namespace {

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

// Where "dca" begins, in a spec that ends in it.
std::optional<size_t> dual_chunks_at(const std::string& spec) {
  const size_t at = ("+" + spec).rfind("+dca");
  if (at == std::string::npos || (spec.size() != at + 3 && spec[at + 3] != ':') || fs::exists(spec))
    return std::nullopt;
  return at;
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

ScalingSpec parse(const std::string& spec, const RopeConfig& model, const GainsReader& read_gains) {
  const Rotary& rotary = model.rotary;
  if (const std::optional<size_t> dual = dual_chunks_at(spec)) {
    const std::string below = *dual == 0 ? "model" : spec.substr(0, *dual - 1);
    return {with_dual_chunks(parse(below, model, read_gains).rule,
                             parse_dual_chunks(spec.substr(*dual + 3), model), 0,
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
  if (is_gains_file(spec)) {
    if (!read_gains)
      throw InputError("{}: head gains are not taken here; give the run folder", spec);
    return read_gains(spec);
  }
  if (fs::exists(spec)) {
    const fs::path path =
        fs::is_directory(spec) ? fs::path(spec) / "rope_scaling.json" : fs::path(spec);
    return spec_of(read_rope_settings(path, model.dialect), model);
  }
  throw InputError(
      "--scaling {}: no such file or form; expected model, none, linear:F, ntk:F, dynamic:F, "
      "yarn:F, mrrope:F, tailspline:F, base:B, dca, a run folder, a JSON file or gains.safetensors",
      spec);
}

}  // namespace

ScalingSpec parse_spec(const std::string& spec, const RopeConfig& model,
                       const GainsReader& read_gains) {
  ScalingSpec parsed = parse(spec, model, read_gains);
  parsed.rule = checked(parsed.rule, "--scaling " + spec);
  if (parsed.rule(1).dual_chunks.size > 0 && !model.takes_dual_chunks) {
    throw InputError(
        "--scaling {}: Dual Chunk Attention is not implemented for latent or chunked attention",
        spec);
  }
  return parsed;
}

ScalingRule parse_scaling(const std::string& spec, const RopeConfig& model) {
  return parse_spec(spec, model).rule;
}

ScalingSpec spec_of(const RopeSettings& settings, const RopeConfig& model) {
  ScalingSpec spec{make_scaling_rule(settings, model), settings.max_positions};
  if (const RopeParameters dict = settings.parameters(); !spec.claimed_length && dict.factor) {
    const int64_t inner = dict.original_length.value_or(model.rotary.original_length);
    spec.claimed_length = times(*dict.factor, settings.original_length.value_or(inner));
  }
  return spec;
}

std::optional<fs::path> path_in(const std::string& spec) {
  if (const std::optional<size_t> dual = dual_chunks_at(spec))
    return *dual == 0 ? std::nullopt : path_in(spec.substr(0, *dual - 1));
  return fs::exists(spec) ? std::optional<fs::path>(spec) : std::nullopt;
}

bool is_gains_file(const fs::path& path) {
  const auto same = [](unsigned char found, char wanted) { return std::tolower(found) == wanted; };
  return std::ranges::equal(path.extension().string(), std::string_view(".safetensors"), same) &&
         !fs::is_directory(path);
}

}  // namespace ropesearch
