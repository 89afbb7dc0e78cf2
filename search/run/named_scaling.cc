#include "search/run/named_scaling.h"

#include <nlohmann/json.hpp>

#include "eval/io/hash.h"
#include "eval/model/architecture.h"
#include "kernels/error.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

// Other programs have a settings.json too.
bool is_run(const fs::path& folder) {
  if (!fs::is_regular_file(folder / kSettingsFile)) return false;
  return read_text(folder / kSettingsFile).find("\"model_fingerprint\"") != std::string::npos;
}

std::string shape_of(const Architecture& model) {
  return fmt::format("a {} with {} layers of width {}", model.model_type, model.layers,
                     model.hidden);
}

}  // namespace

std::optional<fs::path> run_holding(const fs::path& path) {
  if (fs::is_directory(path)) return is_run(path) ? std::optional(path) : std::nullopt;
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  const fs::path name = path.filename();
  const bool ours =
      name == kScalingFile || name == kGainsFile || name == kStartFile || name == kConfigFile;
  return ours && is_run(folder) ? std::optional(folder) : std::nullopt;
}

bool is_finished(const fs::path& run) {
  return fs::exists(run / kSummaryFile) && read_json(run / kSummaryFile).value("finished", false);
}

void check_run_suits(const fs::path& run, const fs::path& folder) {
  const Architecture model = read_architecture(folder);
  check_same_rotary(run, model.rope().rotary);
  if (!fs::exists(run / kScalingFile)) {
    throw InputError("the search in {} is unfinished, and has no {} yet; resume it", run.string(),
                     kScalingFile);
  }
  if (!fs::exists(run / kConfigFile)) return;
  const std::string searched = shape_of(read_architecture(run));
  if (searched == shape_of(model)) return;
  throw InputError(
      "the run {} is of {}, but this model is {}; to try its factors all the same, give a copy of "
      "its {}",
      run.string(), searched, shape_of(model), kScalingFile);
}

NamedSpec read_scaling(const std::string& spec, const ModelConfig& config, const fs::path& folder,
                       const Notify& notify) {
  std::optional<fs::path> file = path_in(spec);
  const std::optional<fs::path> run = file ? run_holding(*file) : std::nullopt;
  if (file && fs::is_directory(*file)) *file /= kScalingFile;
  if (run) check_run_suits(*run, folder);
  const bool unfinished = run && !is_finished(*run);
  if (unfinished) notify(fmt::format("Warning: {}: {}", spec, kUnfinishedWarning));
  return {parse_spec(spec, config, folder, notify), file, run, unfinished,
          file ? hash_file(*file) : ""};
}

std::string hash_file(const fs::path& path) { return to_hex(hash_of(read_bytes(path))); }

}  // namespace ropesearch
