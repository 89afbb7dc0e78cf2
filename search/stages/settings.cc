#include "search/stages/settings.h"

#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "eval/model/fingerprint.h"
#include "eval/rope/spec.h"
#include "kernels/error.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

int64_t recorded_length(const fs::path& run, const char* key) {
  return Fields(read_settings(run), run.string()).count(key);
}

ScalingRule scaling_of(const fs::path& run, const RopeConfig& rope) {
  return read_spec(run / kScalingFile, rope).rule;
}

std::optional<Scaling> read_init(const fs::path& folder, const Extension& extension,
                                 const RopeConfig& rope, const Notify& notify) {
  check_same_rotary(folder, extension.rotary);
  const int64_t length = recorded_length(folder, "target_length");
  auto init = stretch(scaling_of(folder, rope)(length), length, extension);
  notify(init ? fmt::format("Starting from the factors that {} found for {} tokens",
                            folder.string(), length)
              : fmt::format("The model's own window covers the {} tokens of {}, so the search "
                            "starts from the model's factors",
                            length, folder.string()));
  return init;
}

// The original length; the window of a model that was extended; and every one that `init` served.
std::vector<EarlierWindow> earlier_windows(const RopeConfig& rope, int64_t target_length,
                                           const std::optional<fs::path>& init) {
  const int64_t original = rope.rotary.original_length;
  std::map<int64_t, Scaling> before = {{original, rope.scaling(original)}};
  const bool extended = rope.scaling(rope.max_positions) != before[original];
  const int64_t served = extended ? std::max(original, rope.max_positions) : original;
  before.emplace(served, rope.scaling(served));
  if (init) {
    std::set lengths = {recorded_length(*init, "original_length"),
                        recorded_length(*init, "target_length")};
    const fs::path path = *init / kSummaryFile;
    const Json summary = fs::exists(path) ? read_json(path) : Json::object();
    for (const Json& window : summary.value("windows", Json::array()))
      lengths.insert(Fields(window, path.string()).count("length", {}, 2));
    const ScalingRule found = scaling_of(*init, rope);
    for (const int64_t length : lengths)
      before.emplace(length, length <= served ? rope.scaling(length) : found(length));
  }
  std::vector<EarlierWindow> windows;
  for (const auto& [length, scaling] : before) {
    if (length < target_length) windows.push_back({length, scaling});
  }
  return windows;
}

int64_t target_length_of(const SearchRequest& request, const Rotary& rotary) {
  if (!request.readjust) return request.target_length;
  const fs::path& run = *request.readjust;
  check_same_rotary(run, rotary);
  const int64_t length = recorded_length(run, "target_length");
  if (request.target_length != 0 && request.target_length != length) {
    throw InputError("--target-length {}: the long factors of {} are for {}; leave the flag out",
                     request.target_length, run.string(), length);
  }
  if (const int64_t window = recorded_length(run, "original_length");
      window != rotary.original_length) {
    throw InputError(
        "the short factors of {} end at {} tokens, and this model's window is {}; give "
        "--original-length {}",
        run.string(), window, rotary.original_length, window);
  }
  return length;
}

// To four digits, so that another machine's rounding is no other setting.
std::string summarise(const Scaling& scaling) {
  double sum = 0;
  for (const float factor : scaling.factors) sum += std::log(factor);
  return fmt::format("log-factors sum to {:.4f}, attention factor {:.4f}", sum,
                     scaling.attention_factor);
}

// A stored run may have been started on a longrope model's short factors, and keeps to them.
Scaling folded_for(const fs::path& run, const RopeConfig& rope) {
  const Scaling bare{.factors = rope.scaling(1).factors,
                     .softmax_factor = rope.folded.softmax_factor};
  std::error_code unreachable;
  const bool on_bare = fs::exists(run / kSettingsFile, unreachable) &&
                       read_settings(run)["model_scaling"] == summarise(bare);
  return on_bare ? bare : rope.folded;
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
  Extension extension{rope.rotary, target_length_of(request, rope.rotary),
                      folded_for(request.out, rope)};
  const int64_t length = extension.target_length;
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
  if (length <= rope.rotary.original_length) {
    throw InputError(
        "--target-length {} is no longer than the model's window of {} (from {}); give a longer "
        "target, or --original-length if the config overstates the window",
        length, rope.rotary.original_length, rope.original_length_source);
  }
  if (std::ranges::count(config.kinds, LayerRotary::scaled, &LayerKind::rotary) == 0) {
    throw InputError("no layer of this model takes a scaling, so there is nothing to search");
  }
  if (std::ranges::all_of(config.kinds, &LayerKind::slides) && config.attention.window < length) {
    notify(
        fmt::format("Warning: every layer slides over {} tokens, so a needle further back cannot "
                    "be seen directly",
                    config.attention.window));
  }
  if (request.engine != nullptr) {
    extension.restriction = request.engine->restriction(config.family.model_type);
    if (request.engine->rules.longrope_needs_keys && config.layers_with_keys() < config.layers) {
      throw InputError("{} runs no factor vector in layers that borrow keys; choose another engine",
                       request.engine->name);
    }
    notify(fmt::format("For {}, {} takes {}", config.family.model_type, request.engine->name,
                       name_of(extension.restriction)));
  }
  if (request.init) extension.init = read_init(*request.init, extension, rope, notify);
  if (request.readjust) extension.held = scaling_of(*request.readjust, rope)(length);
  extension.windows = earlier_windows(rope, length, request.init);
  extension.heads = config.attention.heads;
  for (int64_t layer = 0; !request.settings.no_gains && layer < config.layers; ++layer)
    extension.gains.push_back(foldable_gains(config, layer));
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
                      .data_fingerprint = fingerprint(documents),
                      .no_gains = settings.no_gains,
                      .max_short_loss = settings.max_short_loss};
  if (extension.held) tied.readjust = summarise(*extension.held);
  if (extension.init) tied.init = summarise(*extension.init);
  if (settings.objective != Objective::ppl) {
    tied.needle = settings.wording;
    tied.needles = settings.needles.value_or(default_needles(settings.wording));
    const Chat& chat = settings.chat;
    tied.chat = chat.frame.has_value();
    tied.chat_prefix = chat.frame ? chat.frame->before : chat.prefix;
    tied.chat_suffix = chat.frame ? chat.frame->after : chat.suffix;
  }
  return tied;
}

}  // namespace ropesearch
