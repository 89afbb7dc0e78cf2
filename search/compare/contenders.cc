#include "search/compare/contenders.h"

#include <nlohmann/json.hpp>

#include "eval/io/fields.h"
#include "eval/model/fingerprint.h"
#include "kernels/error.h"
#include "search/results/original.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

std::optional<fs::path> run_in(const std::string& name) {
  const std::optional<fs::path> path = path_in(name);
  return path ? run_holding(*path) : std::nullopt;
}

// A copy of a run's files has a config too, but no tokenizer.
bool is_model_folder(const fs::path& path) {
  std::error_code unreachable;
  return fs::exists(path / kConfigFile, unreachable) && !run_holding(path) &&
         (fs::exists(path / "tokenizer.json") || !fs::exists(path / kScalingFile));
}

// Where a scaling's weights are, and the window that it starts from, if that is not the config's.
struct Base {
  fs::path folder;
  std::optional<int64_t> window;
};

Base base_of(const std::optional<fs::path>& run, const CompareRequest& request) {
  Base base{request.model_folder, request.original_length};
  if (!run) return base;
  const Json json = read_settings(*run);
  const Fields settings(json, (*run / kSettingsFile).string());
  if (settings.text("command") != "search")
    throw InputError("{} is not a search's folder", run->string());
  if (!base.window) base.window = settings.count("original_length");
  if (!base.folder.empty()) return base;
  base.folder = *run / settings.text("model_folder");
  if (fs::exists(base.folder / kConfigFile)) return base;
  throw InputError("the model of {} is no longer in {}; give --model", run->string(),
                   base.folder.string());
}

// Reads each folder's weights once.
class Models {
 public:
  explicit Models(std::deque<LoadedModel>& distinct) : distinct_(distinct) {}

  size_t index_of(const fs::path& folder) {
    const auto [known, is_new] = by_folder_.emplace(fs::canonical(folder), 0);
    if (!is_new) return known->second;
    Model model = load_model(folder);
    std::string weights = fingerprint(model);
    known->second =
        std::ranges::find(distinct_, weights, &LoadedModel::fingerprint) - distinct_.begin();
    if (known->second == distinct_.size())
      distinct_.push_back({folder, std::move(model), std::move(weights)});
    return known->second;
  }

 private:
  std::deque<LoadedModel>& distinct_;
  std::map<fs::path, size_t> by_folder_;
};

Contender model_as_it_is(const std::string& name, Models& models) {
  const RopeConfig rope = read_config(name).rope;
  const std::optional<Original> original = read_original(name);
  return {name,
          models.index_of(name),
          {{rope.scaling, original ? original->length : rope.max_positions}},
          true};
}

ModelConfig config_of(const Base& base) {
  ModelConfig config = read_config(base.folder);
  if (base.window && base.window != config.rope.rotary.original_length)
    config.rope.set_original_length(*base.window);
  return config;
}

int64_t window_of(const Base& base) {
  const std::optional<Original> original = read_original(base.folder);
  return base.window.value_or(
      (original ? original->rope : read_config(base.folder).rope).rotary.original_length);
}

int64_t length_of(const Lineup& lineup, const CompareRequest& request) {
  std::optional<int64_t> least;
  for (const Contender& one : lineup.contenders) {
    const std::optional<int64_t> claimed = one.spec.claimed_length;
    if ((one.spec.run || one.is_model_folder) && claimed > lineup.window &&
        (!least || claimed < least))
      least = claimed;
  }
  if (request.length) least = request.length;
  if (!least) throw InputError("--length is required, as no run or export among these gives one");
  if (*least > lineup.window) return *least;
  throw InputError("--length {}: expected more than the model's original length, {}", *least,
                   lineup.window);
}

}  // namespace

Lineup line_up(const CompareRequest& request, const Notify& notify) {
  const std::vector<std::string>& names = request.scalings;
  if (names.size() < 2)
    throw InputError("give two or more to compare, as in `ropesearch compare run/ yarn:4`");
  const auto first_run =
      std::ranges::find_if(names, [](const std::string& name) { return run_in(name).has_value(); });
  const Base shared =
      base_of(first_run == names.end() ? std::nullopt : run_in(*first_run), request);
  Lineup lineup;
  Models models(lineup.models);
  for (const std::string& name : names) {
    if (std::ranges::count(names, name) > 1) throw InputError("{} is given twice", name);
    if (is_model_folder(name)) {
      lineup.contenders.push_back(model_as_it_is(name, models));
      continue;
    }
    const Base base = run_in(name) ? base_of(run_in(name), request) : shared;
    if (base.folder.empty()) {
      throw InputError("{} is neither a run nor a model's folder; for a scaling, give --model",
                       name);
    }
    NamedSpec spec = read_scaling(name, config_of(base), base.folder, notify);
    lineup.contenders.push_back({name, models.index_of(base.folder), std::move(spec)});
  }
  lineup.window = window_of(shared.folder.empty() ? Base{names.front(), shared.window} : shared);
  lineup.length = length_of(lineup, request);
  return lineup;
}

}  // namespace ropesearch
