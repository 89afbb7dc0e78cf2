#include "search/export/source.h"

#include <nlohmann/json.hpp>

#include "eval/model/fingerprint.h"
#include "eval/model/gains_file.h"
#include "kernels/error.h"
#include "search/report/next_step.h"
#include "search/results/original.h"
#include "search/results/result.h"
#include "search/run/folder.h"
#include "search/run/named_scaling.h"
#include "search/run/result_folder.h"

namespace ropesearch {
namespace {

// Empty unless head gains are asked for.
std::optional<fs::path> gains_path(const ExportRequest& request) {
  const fs::path path = request.scaling;
  if (is_gains_file(path)) return path;
  if (!request.gains) return std::nullopt;
  if (!fs::is_directory(path))
    throw InputError("--gains goes with a run folder, which {} is not", request.scaling);
  return path / kGainsFile;
}

// The run knows where the model is now, and a result that it keeps only where it was.
fs::path searched_model(const fs::path& result) {
  const fs::path holder = run_of(result);
  const fs::path run = fs::exists(holder / kSettingsFile) ? holder : result;
  const Json json = read_settings(run);
  const Fields settings(json, (run / kSettingsFile).string());
  fs::path folder = run / settings.text("model_folder");
  if (!fs::exists(folder / kConfigFile)) {
    throw InputError("the run's model is no longer in {}; give --model{}", folder.string(),
                     settings.has("revision")
                         ? fmt::format(" {} --revision {}", settings.text("hub_model"),
                                       settings.text("revision"))
                         : "");
  }
  if (fingerprint(load_model(folder)) != settings.text("model_fingerprint")) {
    throw InputError("the weights in {} have changed since the search; give --model to use them",
                     folder.string());
  }
  return folder;
}

std::string steps_to_gguf(const ExportRequest& request) {
  const std::string folded = unused_path("folded");
  const std::string converted = unused_path("folded", ".gguf");
  Options first = {{"gains", {}}};
  if (request.target_length) first["target-length"] = {std::to_string(*request.target_length)};
  Options last = first;
  if (request.model_folder) first["model"] = {request.model_folder->string()};
  first.insert({{"engine", {"transformers"}}, {"out", {folded}}});
  last.insert({{"model", {folded}},
               {"engine", {"llama.cpp"}},
               {"gguf", {converted}},
               {"out", {request.out.string()}}});
  return fmt::format(
      "  {}\n  python llama.cpp/convert_hf_to_gguf.py {} --outfile {}\n  {}\nllama-quantize may "
      "come "
      "before or after the last",
      shell_line(command_of("export", first, request.scaling)), folded, converted,
      shell_line(command_of("export", last, request.scaling)));
}

// Gives `source` the file's original length, and those gains that its weights lack. Returns the
// factors.
ScalingSpec take_gains(const GainsFile& file, const ExportRequest& request, const Fields& run,
                       Source& source, const Notify& notify) {
  const ModelConfig config = read_config(source.folder);
  const HeadGains gains = file.gains(config);
  const RopeSettings settings = file.settings(source.rotary);
  ScalingSpec spec = spec_of(settings, config.rope);
  source.rotary.original_length = settings.parameters().original_length.value_or(0);
  spec.supported_length = spec.claimed_length.value_or(0);
  if (holds_gains(source.folder, gains)) {
    notify("The weights hold these gains already, so only their factors are written");
    return spec;
  }
  if (request.engine->takes_gguf) {
    throw InputError("head gains cannot be folded into a GGUF file. These steps do it:\n{}",
                     steps_to_gguf(request));
  }
  source.gains = gains;
  const std::string of_run = run.text("model_fingerprint", "");
  const std::string searched = file.model_fingerprint().empty() ? of_run : file.model_fingerprint();
  if (searched != (request.model_folder ? fingerprint(load_model(source.folder)) : of_run)) {
    notify(fmt::format(
        "Warning: the weights in {} are not {}the searched ones{}. The gains are folded in all the "
        "same; if the weights were tuned with them, they now count twice",
        source.folder.string(), searched.empty() ? "known to be " : "",
        folded_gains(source.folder).empty() ? "" : ", and hold other gains"));
  }
  return spec;
}

// For an export of a run's other winner.
void mention_gains(const fs::path& run, const Source& source, const Notify& notify) {
  if (!fs::exists(run / kGainsFile)) return;
  if (fs::exists(run / kConfigFile) && folded_gains(run) != folded_gains(source.folder)) {
    notify(
        "Warning: these weights hold head gains that the factors were not searched with; --gains "
        "exports the run's factors for its gains");
  } else {
    notify("This run also has head gains, which change the weights; --gains exports them");
  }
}

void check_two_lists(const ScalingRule& rule, const ExportRequest& request, const Source& source) {
  if (source.at_long.dual_chunks.size > 0) {
    throw InputError("{} has Dual Chunk Attention, which no engine runs and factors cannot express",
                     request.scaling);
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
}

int64_t length_of(const ExportRequest& request, const ScalingSpec& spec, const RopeConfig& rope) {
  const int64_t length =
      request.target_length.value_or(spec.claimed_length.value_or(rope.max_positions));
  if (length <= spec.supported_length) return length;
  throw InputError(
      "nothing supports a window of {}: {} reaches {} tokens on this model; give a shorter "
      "--target-length, or a scaling for that length",
      length, request.scaling, spec.supported_length);
}

}  // namespace

Source open_source(const ExportRequest& request, const Notify& notify) {
  const std::optional<fs::path> run =
      run_holding(path_in(request.scaling).value_or(request.scaling));
  const Json json = run ? read_settings(*run) : Json::object();
  const Fields settings(json, (run.value_or("") / kSettingsFile).string());
  std::optional<GainsFile> gains;
  if (const std::optional<fs::path> path = gains_path(request)) gains.emplace(*path);
  const bool start = run && fs::path(request.scaling).filename() == kStartFile;
  Source source{.run = run, .winner = gains ? kWithGains : start ? kStartingCurve : kSearched};
  if (request.model_folder) {
    source.folder = *request.model_folder;
  } else if (run) {
    source.folder = searched_model(*run);
  } else {
    throw InputError("{} is not a run folder; for any other scaling, give --model",
                     request.scaling);
  }
  source.model = read_architecture(source.folder);
  RopeConfig rope = source.model.rope();
  if (request.original_length) rope.set_original_length(*request.original_length);
  source.rotary = rope.rotary;
  if (run) {
    check_run_suits(*run, source.folder);
    source.rotary.original_length = settings.count("original_length");
    source.is_searched_model = !request.model_folder ||
                               fingerprint_in(source.folder) == settings.text("model_fingerprint");
    source.unfinished = !is_finished(*run);
    if (source.unfinished) notify(fmt::format("Warning: {}", kUnfinishedWarning));
    if (!gains) mention_gains(*run, source, notify);
  }
  // Beside Dual Chunk Attention, which is refused below, a file's gains do not matter.
  const GainsReader factors_alone = [&](const fs::path& path) {
    return spec_of(GainsFile(path).settings(rope.rotary), rope);
  };
  ScalingSpec spec = gains ? take_gains(*gains, request, settings, source, notify)
                           : parse_spec(request.scaling, rope, factors_alone);
  if (run) spec.claimed_length = spec.supported_length = settings.count("target_length");
  if (request.original_length && request.original_length != source.rotary.original_length) {
    throw InputError("--original-length {}: {} was searched from {} tokens; leave the flag out",
                     *request.original_length, request.scaling, source.rotary.original_length);
  }
  source.length = length_of(request, spec, rope);
  source.rotary.original_length = std::min(source.rotary.original_length, source.length);
  source.at_long = spec.rule(source.length);
  source.at_short = spec.rule(source.rotary.original_length);
  check_two_lists(spec.rule, request, source);
  return source;
}

}  // namespace ropesearch
