// `ropesearch export`
#include "search/export/export.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/progress.h"
#include "kernels/error.h"
#include "search/report/next_step.h"

namespace ropesearch::cli {
namespace {

void declare(po::options_description& options) {
  auto add = options.add_options();
  add("run", value("RUN"),
      "a run folder, or with --model any --scaling; the flag's name may be left out");
  add_choice(options, "engine", engine_names());
  add("out", value("PATH"), "the new model folder, or for llama.cpp the new GGUF file");
  add("static", po::bool_switch(), "the long factors at every length, as by default");
  add("switching", po::bool_switch(),
      "the portable form: short factors within the original length, and long ones past it; a "
      "generation or a batch that crosses it may go wrong");
  add("link", po::bool_switch(), "link to the source's weights, instead of copying them");
  add("gains", po::bool_switch(),
      "take the winner with head gains, and fold them into the weights");
  add("gguf", value("FILE"), "for llama.cpp: the model, converted; or any part of that");
  add("model", value("MODEL"), "a fine-tuned checkpoint (default: the model that was searched)");
  add("target-length", value("N"), "the new window (default: the one that the scaling is for)");
  add("original-length", value("N"), "the trained window, where the config overstates it");
  add_device_options(options);
}

ExitCode run(const Arguments& arguments) {
  ExportRequest request{.scaling = arguments.text("run"),
                        .engine = &find_engine(arguments.text("engine")),
                        .out = arguments.text("out"),
                        .target_length = arguments.optional_count("target-length", 2),
                        .original_length = arguments.optional_count("original-length", 2),
                        .switching = arguments.flag("switching"),
                        .link = arguments.flag("link"),
                        .gains = arguments.flag("gains"),
                        .workers = worker_request(arguments)};
  if (request.switching && arguments.flag("static"))
    throw InputError("--static and --switching are two forms; give one");
  if (arguments.given("gguf")) request.gguf = arguments.text("gguf");
  if (arguments.given("model") || arguments.given("revision")) {
    request.model_folder =
        model_folder(arguments, request.gguf ? ModelFiles::config : ModelFiles::all);
  }
  const Exported done = export_model(request, say);
  Json json = {{"out", request.out.string()},
               {"engine", request.engine->name},
               {"form", name_of(done.form)},
               {"length", done.length},
               {"serve", done.serve},
               {"short_cost_percent", done.short_cost ? Json(*done.short_cost) : Json()}};
  say(done.short_cost
          ? fmt::format("In this form, the verdict's loss on short text changes by {:+.2f}%",
                        *done.short_cost)
          : "Its cost to short text in this form is not measured; `validate` gives it");
  if (done.modelfile) {
    json["modelfile"] = done.modelfile->string();
    say(fmt::format("For Ollama: {}", shell_line({"ollama", "create", "long-model", "-f",
                                                  done.modelfile->string()})));
  }
  if (done.unfinished) json["unfinished"] = true;
  if (done.rescored) {
    const auto& [text, tokens, source_loss, written_loss, token_gap, tolerance] = *done.rescored;
    say(fmt::format(
        "Loss on {} ({} tokens): {:.6f} as written, {:.6f} before the gains were rounded in", text,
        tokens, written_loss, source_loss));
    json["rescored"] = {{"text", text},
                        {"tokens", tokens},
                        {"source_loss", source_loss},
                        {"written_loss", written_loss},
                        {"token_gap", token_gap},
                        {"tolerance", tolerance}};
  }
  say(fmt::format("Wrote {} in the {} form, for {} tokens. To serve it:", request.out.string(),
                  name_of(done.form), done.length));
  print_result(arguments, json, done.serve + "\n");
  return kDone;
}

}  // namespace

const Command kExport{"export",
                      "write a model that an engine runs with the searched factors",
                      "ropesearch export run/ --engine vllm --out long-model/",
                      declare,
                      run,
                      "run"};

}  // namespace ropesearch::cli
