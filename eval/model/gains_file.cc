#include "eval/model/gains_file.h"

#include <algorithm>
#include <boost/crc.hpp>
#include <cmath>
#include <nlohmann/json.hpp>
#include <span>

#include "eval/model/gains.h"
#include "kernels/convert.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr const char* kQueryGains = "query_gains";
constexpr const char* kOutputGains = "output_gains";
constexpr const char* kScalingKey = "rope_scaling";
constexpr const char* kBaseKey = "rope_theta";
constexpr const char* kFingerprintKey = "model_fingerprint";

SafetensorsFile open_gains(const fs::path& path) {
  if (!fs::is_regular_file(path)) {
    throw InputError(
        "{}: no such file. A search leaves none before it has tuned the gains, under --no-gains, "
        "or in a run of format 1",
        path.string());
  }
  if (fs::file_size(path) > kMaxHeaderBytes) {
    throw InputError(
        "{}: its {} bytes are past the limit of {} for head gains; a model goes with "
        "--model",
        path.string(), fs::file_size(path), kMaxHeaderBytes);
  }
  return {path, "copy it again from its run"};
}

// Empty if the layer's weights can take up these gains.
std::string why_unfoldable(FoldableGains foldable, std::span<const float> query,
                           std::span<const float> output) {
  const auto all = [](std::span<const float> gains, float value) {
    return std::ranges::count(gains, value) == std::ssize(gains);
  };
  if (!foldable.output && !(all(query, 1) && all(output, 1)))
    return "it has no softmax attention, so its gains must be 1";
  if (foldable.query == QueryGains::none && !all(query, 1))
    return "a norm without weights erases a gain on its queries, so those must be 1";
  if (foldable.query == QueryGains::one_for_layer && !all(query, query.front()))
    return "its heads share one norm on the queries, so their query gains must be equal";
  return "";
}

}  // namespace

GainsFile::GainsFile(const fs::path& path) : source_(path.string()), file_(open_gains(path)) {
  if (!file_.has(kQueryGains) || !file_.has(kOutputGains) ||
      !file_.metadata().contains(kScalingKey)) {
    throw InputError("{}: not a search's head gains; expected {}, {} and the metadata {}", source_,
                     kQueryGains, kOutputGains, kScalingKey);
  }
}

std::string GainsFile::model_fingerprint() const {
  const auto found = file_.metadata().find(kFingerprintKey);
  return found == file_.metadata().end() ? "" : found->second;
}

RopeSettings GainsFile::settings(const Rotary& rotary) const {
  Json config = Json::object();
  for (const auto& [key, text] : file_.metadata()) {
    if (key == kScalingKey || key == kBaseKey) config[key] = parse_json(text, source_ + ": " + key);
  }
  const Fields fields(config, source_);
  if (fields.number(kBaseKey, rotary.base) != rotary.base) {
    throw InputError("{} was searched at the base {}, but this model has {}", source_,
                     fields.number(kBaseKey), rotary.base);
  }
  RopeSettings settings = parse_rope_settings(fields);
  const RopeParameters dict = settings.parameters();
  if (dict.malformed.empty() && (!dict.factor || !dict.original_length)) {
    throw InputError("{}: its {} lacks \"factor\" or \"{}\"", source_, kScalingKey,
                     kOriginalLengthKey);
  }
  return settings;
}

HeadGains GainsFile::gains(const ModelConfig& config) const {
  const int64_t heads = config.attention.heads;
  const auto read = [&](const char* name) {
    std::vector<float> gains = floats_of(file_.get(name, {config.layers, heads}));
    for (int64_t i = 0; i < std::ssize(gains); ++i) {
      if (gains[i] > 0 && std::isfinite(gains[i])) continue;
      throw InputError("{}: {} has {} at layer {}, head {}; expected a finite number above 0",
                       source_, name, gains[i], i / heads, i % heads);
    }
    return gains;
  };
  HeadGains gains{read(kQueryGains), read(kOutputGains)};
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string why = why_unfoldable(foldable_gains(config, layer),
                                           std::span(gains.query).subspan(layer * heads, heads),
                                           std::span(gains.output).subspan(layer * heads, heads));
    if (why.empty()) continue;
    throw InputError("{}: layer {} of {} cannot fold these gains: {}", source_, layer,
                     config.family.model_type, why);
  }
  return gains;
}

std::string gains_checksum(const HeadGains& gains) {
  boost::crc_32_type crc;
  for (const std::vector<float>* list : {&gains.query, &gains.output})
    crc.process_bytes(list->data(), list->size() * sizeof(float));
  return fmt::format("{:08x}", crc.checksum());
}

std::vector<std::string> folded_gains(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  const Json json = read_json(path);
  const Fields config(json, path.string());
  return config.has(kFoldedGainsKey) ? config.texts(kFoldedGainsKey) : std::vector<std::string>{};
}

bool holds_gains(const fs::path& folder, const HeadGains& gains) {
  return std::ranges::count(folded_gains(folder), gains_checksum(gains)) > 0;
}

ScalingSpec parse_spec(const std::string& spec, const ModelConfig& config, const fs::path& folder,
                       const Notify& notify) {
  return parse_spec(spec, config.rope, [&](const fs::path& path) {
    const GainsFile file(path);
    const HeadGains gains = file.gains(config);
    ScalingSpec read = spec_of(file.settings(config.rope.rotary), config.rope);
    if (holds_gains(folder, gains)) {
      notify(fmt::format("The weights hold the gains of {} already, so only its factors apply",
                         path.string()));
      return read;
    }
    read.rule = [gains, factors = read.rule](int64_t length) {
      Scaling scaling = factors(length);
      scaling.gains = gains;
      return scaling;
    };
    return read;
  });
}

}  // namespace ropesearch
