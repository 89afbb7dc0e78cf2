#include "eval/rope/spec.h"

#include <charconv>
#include <nlohmann/json.hpp>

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

ScalingRule rule_of(const std::string& spec, const RopeConfig& model) {
  const Rotary& rotary = model.rotary;
  const size_t dual = ("+" + spec).rfind("+dca");
  if (dual != std::string::npos && (spec.size() == dual + 3 || spec[dual + 3] == ':') &&
      !fs::exists(spec)) {
    return with_dual_chunks(rule_of(dual == 0 ? "model" : spec.substr(0, dual - 1), model),
                            parse_dual_chunks(spec.substr(dual + 3), model), 0,
                            "--scaling " + spec);
  }
  if (spec == "model") return model.scaling;
  if (spec == "none") return always(no_scaling(rotary));
  if (const size_t colon = spec.find(':'); colon != std::string::npos) {
    const std::string kind = spec.substr(0, colon);
    if (kind == "linear") return always(linear_scaling(rotary, parse_argument(spec, colon)));
    if (kind == "ntk") return always(ntk_scaling(rotary, parse_argument(spec, colon)));
    if (kind == "dynamic") return dynamic_rule(rotary, parse_argument(spec, colon));
    if (kind == "yarn") return always(yarn_scaling(rotary, parse_argument(spec, colon)));
    if (kind == "mrrope") return always(mrrope_scaling(rotary, parse_argument(spec, colon)));
    if (kind == "base") return always(base_scaling(rotary, parse_argument(spec, colon)));
  }
  if (fs::is_directory(spec)) return read_scaling_file(fs::path(spec) / "rope_scaling.json", model);
  if (fs::exists(spec)) return read_scaling_file(spec, model);
  throw InputError(
      "--scaling {}: no such file or form; expected model, none, linear:F, ntk:F, dynamic:F, "
      "yarn:F, mrrope:F, base:B, dca, a run folder or a JSON file",
      spec);
}

}  // namespace

ScalingRule parse_scaling(const std::string& spec, const RopeConfig& model) {
  ScalingRule rule = checked(rule_of(spec, model), "--scaling " + spec);
  if (rule(1).dual_chunks.size > 0 && !model.takes_dual_chunks) {
    throw InputError(
        "--scaling {}: Dual Chunk Attention is not implemented for latent or chunked attention",
        spec);
  }
  return rule;
}

std::optional<int64_t> claimed_length(const std::string& spec, const RopeConfig& model) {
  const auto times = [](double factor, int64_t length) {
    return std::llround(factor * static_cast<double>(length));
  };
  const int64_t original = model.rotary.original_length;
  if (spec == "model") return model.max_positions;
  if (spec == "none") return original;
  if (!fs::exists(spec)) {
    if (spec.starts_with("base:") || spec.find("dca") != std::string::npos) return std::nullopt;
    return times(std::stod(spec.substr(spec.find(':') + 1)), original);
  }
  const Json json =
      read_json(fs::is_directory(spec) ? fs::path(spec) / "rope_scaling.json" : fs::path(spec));
  const Fields fields(json, spec);
  if (fields.has("max_position_embeddings")) return fields.count("max_position_embeddings");
  if (!fields.has("factor")) return std::nullopt;
  return times(fields.number("factor"), fields.count("original_max_position_embeddings", original));
}

}  // namespace ropesearch
