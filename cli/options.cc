#include "cli/options.h"

#include <boost/algorithm/string/case_conv.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/progress.h"
#include "eval/io/obstacles.h"
#include "eval/io/spelling.h"
#include "eval/io/words.h"
#include "eval/model/checkpoint.h"
#include "eval/tasks/needle.h"
#include "eval/text/tokenizer.h"
#include "kernels/error.h"
#include "search/run/folder.h"

namespace ropesearch::cli {
namespace {

fs::path fetch(const std::string& model, ModelFiles files,
               const std::optional<std::string>& revision = {}) {
  std::optional<ProgressBar> bar;
  std::string current;
  const auto show = [&](const std::string& file, int64_t done, int64_t total) {
    if (std::exchange(current, file) != file) bar.emplace();
    bar->update(fmt::format("Downloading {} ({})", file, format_bytes(total)), done, total);
  };
  return resolve_model(model, files, {show, say}, revision);
}

// A model that is refused is refused with all that its other files lack too.
Model load_or_refuse(const Arguments& arguments, const fs::path& folder) {
  Obstacles obstacles;
  Model model;
  obstacles.attempt([&] { model = load_model(folder); });
  if (obstacles.empty()) return model;
  obstacles.attempt([&] { const Checkpoint weights(folder); });
  if (arguments.given("data")) obstacles.attempt([&] { const Tokenizer tokenizer(folder); });
  obstacles.refuse();
  return model;
}

// A run that was started at the length that the config states keeps to it.
void keep_recorded_length(const fs::path& run, RopeConfig& rope) {
  std::error_code unreachable;
  if (rope.rotary.original_length == rope.max_positions ||
      !fs::exists(run / kSettingsFile, unreachable) ||
      read_settings(run)["original_length"] != rope.max_positions)
    return;
  rope.set_original_length(rope.max_positions);
  rope.original_length_source = "the settings of " + run.string();
}

std::optional<std::string> revision_of(const Arguments& arguments) {
  return arguments.given("revision") ? std::optional(arguments.text("revision")) : std::nullopt;
}

// Also by the names of PyTorch and vLLM. Nothing for `auto`.
std::optional<Dtype> dtype_of(const std::string& written) {
  std::string name = bare_name(written);
  if (name.starts_with("torch")) name.erase(0, std::string_view("torch").size());
  if (Words{"fp32 f32 float32 float"}.has(name)) return Dtype::f32;
  if (Words{"bf16 bfloat16"}.has(name)) return Dtype::bf16;
  if (Words{"fp16 f16 float16 half"}.has(name)) return Dtype::f16;
  if (name == "auto") return std::nullopt;
  throw InputError("--dtype {}: expected fp32, bf16 or fp16", written);
}

}  // namespace

void print_result(const Arguments& arguments, const Json& json, const std::string& text) {
  std::cout << (arguments.flag("json") ? json_line(json) : printable(text)) << std::flush;
}

void add_model_options(po::options_description& options) {
  options.add_options()("model", value("MODEL"), "a Hugging Face folder or hub name")(
      "original-length", value("N"), "the trained window, where the config overstates it");
}

fs::path model_folder(const Arguments& arguments, ModelFiles files) {
  return fetch(arguments.text("model"), files, revision_of(arguments));
}

void find_job_model(const Arguments& arguments, RunRequest& request, ModelFiles files) {
  const std::string model = arguments.text("model");
  std::error_code unreachable;
  const bool on_hub = !fs::is_directory(model, unreachable);
  std::optional<std::string> revision = revision_of(arguments);
  if (on_hub && !revision && fs::exists(request.out / kSettingsFile, unreachable)) {
    const Json settings = read_settings(request.out);
    if (settings.value("hub_model", "") == model) revision = settings.value("revision", "main");
  }
  request.model_folder = fetch(model, files, revision);
  if (request.use_template != false) request.data.model_folder = request.model_folder;
  if (on_hub) request.options["revision"] = {request.model_folder.filename()};
}

std::optional<fs::path> baseline_folder(const Arguments& arguments, ModelFiles files) {
  if (!arguments.given("baseline")) return std::nullopt;
  return fetch(arguments.text("baseline"), files);
}

Model open_model(const Arguments& arguments, const fs::path& folder) {
  Model model = load_or_refuse(arguments, folder);
  RopeConfig& rope = model.config.rope;
  if (const auto length = arguments.optional_count("original-length", 2)) {
    rope.set_original_length(*length);
  } else if (arguments.given("out")) {
    keep_recorded_length(arguments.text("out"), rope);
  }
  if (!rope.ignored_key.empty()) say("Warning: " + rope.ignored_key);
  say(fmt::format("Model: {} layers, {} rotary pairs, base {}, original length {} (from {})",
                  model.config.layers, rope.rotary.pairs, rope.rotary.base,
                  rope.rotary.original_length, rope.original_length_source));
  return model;
}

void add_device_options(po::options_description& options) {
  add_choice(options, "device", {"auto", "cpu", "cuda"}, "auto", "{}, or GPUs as in cuda:0,1");
  add_choice(options, "dtype", {"fp32", "bf16", "fp16"}, nullptr,
             "{} (default: fp32 on a CPU, bf16 on a GPU)");
  add_choice(options, "attention", {"auto", "fused", "tiled"}, "auto",
             "on a GPU: {}; fused is cuDNN's, and tiled uses cuBLAS");
  options.add_options()("max-memory", value("BYTES"),
                        "the most to take on each device, such as 40G");
}

WorkerRequest worker_request(const Arguments& arguments) {
  WorkerRequest request{.device = {.device = boost::to_lower_copy(arguments.text("device")),
                                   .attention = arguments.text("attention")}};
  if (request.device.device == "gpu") request.device.device = "cuda";
  if (arguments.given("max-memory")) request.max_memory = arguments.bytes("max-memory");
  if (arguments.given("dtype")) request.device.dtype = dtype_of(arguments.text("dtype"));
  return request;
}

void add_data_options(po::options_description& options) {
  auto add = options.add_options();
  add("data", po::value<std::vector<std::string>>()->multitoken()->value_name("PATH..."),
      "text, JSON Lines, chat logs, CSV (all also .gz or .zst), Parquet, folders, "
      "hf://datasets/OWNER/NAME/PATH, or - for standard input; may be repeated");
  add("text-field", value("NAME", "text"), "the key or column that holds a document");
  add("source-tree", po::bool_switch(),
      "read each folder as one document, with file headers and without what .gitignore excludes");
  add("pack", po::bool_switch(), "join the documents, instead of skipping short ones");
}

CorpusSource corpus_source(const Arguments& arguments) {
  // --out counts before it is a run folder too, or a resumed run would read less than it did.
  const auto is_output =
      [out = fs::path(arguments.given("out") ? arguments.text("out") : "")](const fs::path& path) {
        std::error_code absent;
        return fs::equivalent(path, out, absent) || belongs_to_a_run(path);
      };
  return {arguments.paths("data"), arguments.text("text-field"), arguments.flag("pack"), is_output,
          arguments.flag("source-tree")};
}

void add_needle_options(po::options_description& options) {
  auto add = options.add_options();
  add("needle", value("TEXT"), "one wording for all needles, with {key} and {value}");
  add("needles", value("N"),
      "in a sample, up to a third of it (default: 64, or 1 for a wording with no {key})");
}

std::optional<std::string> needle_wording(const Arguments& arguments) {
  if (!arguments.given("needle")) return std::nullopt;
  return arguments.text("needle");
}

std::optional<int64_t> needle_count(const Arguments& arguments) {
  const std::optional<int64_t> count = arguments.optional_count("needles", 1, kMostKeys);
  if (arguments.given("needle")) check_wording(arguments.text("needle"), count.value_or(1));
  return count;
}

}  // namespace ropesearch::cli
