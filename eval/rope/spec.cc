#include "eval/rope/spec.h"

#include <fmt/ranges.h>

#include <cctype>
#include <charconv>

#include "eval/io/count.h"
#include "eval/rope/closed_forms.h"
#include "eval/rope/rules.h"
#include "eval/rope/scaling_file.h"

namespace ropesearch {
namespace {

constexpr const char* kRunScaling = "rope_scaling.json";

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
  return std::llround(std::min<double>(factor * static_cast<double>(length), INT32_MAX));
}

// A folder may be named `model` and hold no scaling, but a model.
bool holds_scaling(const fs::path& path) {
  std::error_code too_long;
  return fs::exists(fs::is_directory(path, too_long) ? path / kRunScaling : path, too_long);
}

// As far as its slowest pair is stretched.
int64_t stretched_length(const Scaling& scaling, const Rotary& rotary) {
  const float most = std::ranges::max(std::span(scaling.factors).first(turning_pairs(scaling)));
  return times(std::max(most, 1.0F), rotary.original_length);
}

// Where "dca" begins, in a spec that ends in it.
std::optional<size_t> dual_chunks_at(const std::string& spec) {
  const size_t at = ("+" + spec).rfind("+dca");
  if (at == std::string::npos || (spec.size() != at + 3 && spec[at + 3] != ':') ||
      holds_scaling(spec))
    return std::nullopt;
  return at;
}

// What stands before the colon, without kOnTop.
std::string_view form_in(std::string_view spec) {
  if (spec.starts_with(kOnTop)) spec.remove_prefix(kOnTop.size());
  return spec.find(':') == std::string::npos ? "" : spec.substr(0, spec.find(':'));
}

bool names_form(const std::string& spec) {
  return spec == "model" || spec == "none" || spec.starts_with("base:") ||
         std::ranges::count(kClosedForms, form_in(spec)) > 0;
}

ScalingSpec parse_form(const std::string& spec, const RopeConfig& model) {
  const Rotary& rotary = model.rotary;
  if (spec == "model") return {model.scaling, model.max_positions, model.window()};
  const Scaling none = keeping_still(no_scaling(rotary), model.folded);
  if (spec == "none") return {always(none), rotary.original_length, rotary.original_length};
  const double argument = parse_argument(spec, spec.find(':'));
  if (spec.starts_with("base:")) {
    const Scaling scaling = keeping_still(base_scaling(rotary, argument), model.folded);
    return {always(scaling), std::nullopt, stretched_length(scaling, rotary)};
  }
  const Scaling below = spec.starts_with(kOnTop) ? model.folded : none;
  const int64_t length = times(argument, rotary.original_length);
  return {[below, form = closed_form(form_in(spec), argument, rotary, below)](int64_t tokens) {
            return compose(below, form(tokens));
          },
          length, length};
}

ScalingSpec parse(const std::string& spec, const RopeConfig& model, const GainsReader& read_gains) {
  if (const std::optional<size_t> dual = dual_chunks_at(spec)) {
    const std::string below = *dual == 0 ? "model" : spec.substr(0, *dual - 1);
    return {
        with_dual_chunks(parse(below, model, read_gains).rule,
                         parse_dual_chunks(spec.substr(*dual + 3), model), 0, "--scaling " + spec),
        std::nullopt, INT32_MAX};
  }
  if (names_form(spec)) return parse_form(spec, model);
  if (is_gains_file(spec)) {
    if (!read_gains)
      throw InputError("{}: head gains are not taken here; give the run folder", spec);
    return read_gains(spec);
  }
  if (fs::exists(spec))
    return read_spec(fs::is_directory(spec) ? fs::path(spec) / kRunScaling : fs::path(spec), model);
  throw InputError(
      "--scaling {}: no such file or form; expected model, none, {}:F, base:B, dca, a run folder, "
      "a "
      "JSON file or gains.safetensors",
      spec, fmt::join(kClosedForms, ":F, "));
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

ScalingSpec read_spec(const fs::path& path, const RopeConfig& model) {
  ScalingSpec spec = spec_of(read_scaling_file(path, model), model);
  spec.rule = checked(spec.rule, path.string());
  return spec;
}

ScalingSpec spec_of(const RopeSettings& settings, const RopeConfig& model) {
  ScalingSpec spec{make_scaling_rule(settings, model), settings.max_positions};
  const RopeParameters dict = settings.parameters();
  const int64_t inner = dict.original_length.value_or(model.rotary.original_length);
  const int64_t by_factor =
      times(dict.factor.value_or(1), settings.original_length.value_or(inner));
  if (!spec.claimed_length && dict.factor) spec.claimed_length = by_factor;
  const int64_t stretched = stretched_length(
      spec.rule(std::max(by_factor, spec.claimed_length.value_or(0))), model.rotary);
  // A search may serve its length with factors that end a little under the ratio.
  const bool stretches = stretched > model.rotary.original_length;
  spec.supported_length = stretches ? std::max(stretched, by_factor) : stretched;
  return spec;
}

std::optional<fs::path> path_in(const std::string& spec) {
  if (spec != "dca" && !names_form(spec) && holds_scaling(spec)) return spec;
  if (holds_scaling(spec)) {
    throw InputError(
        "{0} names both a form of scaling and a {1} here; give ./{0} for the {1}, or work in "
        "another "
        "folder",
        spec, fs::is_directory(spec) ? "run folder" : "file");
  }
  if (const std::optional<size_t> dual = dual_chunks_at(spec); dual && *dual > 0)
    return path_in(spec.substr(0, *dual - 1));
  return std::nullopt;
}

bool is_gains_file(const fs::path& path) {
  const auto same = [](unsigned char found, char wanted) { return std::tolower(found) == wanted; };
  return std::ranges::equal(path.extension().string(), std::string_view(".safetensors"), same) &&
         !fs::is_directory(path);
}

}  // namespace ropesearch
