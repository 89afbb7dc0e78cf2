#include "search/export/source.h"

#include <nlohmann/json.hpp>

#include "eval/model/fingerprint.h"
#include "eval/model/model.h"
#include "eval/rope/spec.h"
#include "kernels/error.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

fs::path searched_model(const fs::path& run, const Fields& settings) {
  fs::path folder = run / settings.text("model_folder");
  if (!fs::exists(folder / kConfigFile)) {
    throw InputError("the run's model is no longer in {}; give --model", folder.string());
  }
  if (fingerprint(load_model(folder)) != settings.text("model_fingerprint")) {
    throw InputError("the weights in {} have changed since the search; give --model to use them",
                     folder.string());
  }
  return folder;
}

}  // namespace

Source open_source(const ExportRequest& request, const Notify& notify) {
  const fs::path run = request.scaling;
  const bool is_run = fs::is_directory(run);
  const Json json = is_run ? read_settings(run) : Json::object();
  const Fields settings(json, (run / kSettingsFile).string());
  if (!is_run && !request.model_folder) {
    throw InputError("{} is not a run folder; for any other scaling, give --model",
                     request.scaling);
  }
  if (is_run && request.target_length) {
    throw InputError("--target-length does not go with a run, which was scored at its own");
  }
  Source source{request.model_folder ? *request.model_folder : searched_model(run, settings)};
  source.model = read_architecture(source.folder);
  const RopeConfig rope = source.model.rope();
  source.rotary = rope.rotary;
  source.length = request.target_length.value_or(rope.max_positions);
  if (is_run) {
    check_same_rotary(run, rope.rotary);
    source.rotary.original_length = settings.count("original_length");
    source.length = settings.count("target_length");
    if (fs::exists(run / kSummaryFile) && !read_json(run / kSummaryFile).value("finished", false)) {
      notify("Warning: the search has not finished; this is its best so far, with no verdict");
    }
  }
  const ScalingRule rule = parse_scaling(request.scaling, rope);
  source.rotary.original_length = std::min(source.rotary.original_length, source.length);
  source.at_long = rule(source.length);
  source.at_short = rule(source.rotary.original_length);
  if (source.at_long.dual_chunks.size > 0) {
    throw InputError(
        "{} has Dual Chunk Attention, which cannot be written as factors; for vLLM or SGLang, set "
        "{} in the model's config",
        request.scaling, kDualChunkKey);
  }
  if (source.at_long.start_tokens > 0) {
    throw InputError("{} has start tokens, which no engine runs; export the run folder instead",
                     request.scaling);
  }
  if (rule(std::min(source.rotary.original_length + 1, source.length)) != source.at_long ||
      rule(1) != source.at_short) {
    throw InputError("{} changes with the length in a way that two factor lists cannot hold",
                     request.scaling);
  }
  return source;
}

}  // namespace ropesearch
