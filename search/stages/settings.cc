#include "search/stages/settings.h"

#include <nlohmann/json.hpp>
#include <set>

#include "eval/model/fingerprint.h"
#include "eval/rope/spec.h"
#include "kernels/error.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

std::optional<Scaling> read_init(const fs::path& folder, const Extension& extension,
                                 const RopeConfig& rope, const Notify& notify) {
  check_same_rotary(folder, extension.rotary);
  const int64_t length = Fields(read_settings(folder), folder.string()).count("target_length");
  auto init = stretch(parse_scaling(folder.string(), rope)(length), length, extension);
  notify(init ? fmt::format("Starting from the factors that {} found for {} tokens",
                            folder.string(), length)
              : fmt::format("The model's own window covers the {} tokens of {}, so the search "
                            "starts from the model's factors",
                            length, folder.string()));
  return init;
}

// To four digits, so that another machine's rounding is no other setting.
std::string summarise(const Scaling& scaling) {
  double sum = 0;
  for (const float factor : scaling.factors) sum += std::log(factor);
  return fmt::format("log-factors sum to {:.4f}, attention factor {:.4f}", sum,
                     scaling.attention_factor);
}

std::string fingerprint(const std::vector<Document>& documents) {
  std::set<uint64_t> hashes;
  for (const Document& document : documents) hashes.insert(hash_of(document.tokens));
  return to_hex(hash_of(std::vector(hashes.begin(), hashes.end())));
}

}  // namespace

Extension make_extension(const SearchRequest& request, const ModelConfig& config,
                         const Notify& notify) {
  const RopeConfig& rope = config.rope;
  Extension extension{rope.rotary, request.target_length, rope.folded};
  const auto sees_far = [&](const LayerKind& kind) {
    return kind.rotary == LayerRotary::scaled &&
           (!kind.slides || config.attention.window > rope.rotary.original_length);
  };
  if (config.chunked && std::ranges::none_of(config.kinds, sees_far)) {
    throw InputError(
        "this model rotates only within chunks of {} tokens, and its other layers have no rotary "
        "embedding. No rotated distance grows with the input, so there is no factor to extend; use "
        "`ropesearch validate` to measure how far the model reaches",
        config.attention.window);
  }
  if (request.target_length <= rope.rotary.original_length) {
    throw InputError(
        "--target-length {} is no longer than the model's window of {} (from {}); give a longer "
        "target, or --original-length if the config overstates the window",
        request.target_length, rope.rotary.original_length, rope.original_length_source);
  }
  if (std::ranges::count(config.kinds, LayerRotary::scaled, &LayerKind::rotary) == 0) {
    throw InputError("no layer of this model takes a scaling, so there is nothing to search");
  }
  if (std::ranges::all_of(config.kinds, &LayerKind::slides) &&
      config.attention.window < request.target_length) {
    notify(
        fmt::format("Warning: every layer slides over {} tokens, so a needle further back cannot "
                    "be seen directly",
                    config.attention.window));
  }
  if (request.engine != nullptr) {
    extension.restriction = request.engine->restriction(config.family.model_type);
    notify(fmt::format("For {}, {} takes {}", config.family.model_type, request.engine->name,
                       name_of(extension.restriction)));
  }
  if (request.init) extension.init = read_init(*request.init, extension, rope, notify);
  return extension;
}

Settings with_recorded_needles(Settings settings, const fs::path& folder) {
  const Json json = read_settings(folder);
  const Fields recorded(json, (folder / kSettingsFile).string());
  if (recorded.count("needles", 0, 0) == 0) return settings;
  if (!settings.needles) settings.needles = std::min(recorded.count("needles"), kMostKeys);
  if (!settings.wording && recorded.has("needle")) {
    settings.wording = recorded.text("needle");
    check_wording(*settings.wording, *settings.needles);
  }
  return settings;
}

SearchSettings describe(const SearchRequest& request, const Extension& extension,
                        const Model& model, const std::vector<Document>& documents) {
  const Settings& settings = request.settings;
  SearchSettings tied{.model_fingerprint = fingerprint(model),
                      .rotary_pairs = extension.rotary.pairs,
                      .base = extension.rotary.base,
                      .model_scaling = summarise(extension.folded),
                      .original_length = extension.rotary.original_length,
                      .target_length = extension.target_length,
                      .algorithm = std::string(settings.algorithm->name),
                      .objective = std::string(name_of(settings.objective)),
                      .samples = settings.samples,
                      .seed = static_cast<int64_t>(settings.seed),
                      .engine = std::string(name_of(extension.restriction)),
                      .pack = request.data.pack,
                      .data_fingerprint = fingerprint(documents)};
  if (extension.init) tied.init = summarise(*extension.init);
  if (settings.objective != Objective::ppl) {
    tied.needle = settings.wording;
    tied.needles = settings.needles.value_or(default_needles(settings.wording));
    tied.chat_prefix = settings.chat.prefix;
    tied.chat_suffix = settings.chat.suffix;
  }
  return tied;
}

}  // namespace ropesearch
