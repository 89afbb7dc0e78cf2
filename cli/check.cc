// `ropesearch check`
#include "search/engines/check.h"

#include <nlohmann/json.hpp>

#include "cli/commands.h"

namespace ropesearch::cli {
namespace {

void declare(po::options_description& options) {
  options.add_options()("model", value("MODEL"), "a Hugging Face folder or hub name");
  add_choice(options, "engine", engine_names());
}

ExitCode run(const Arguments& arguments) {
  const Engine& engine = find_engine(arguments.text("engine"));
  const Json report = check_model(model_folder(arguments, ModelFiles::without_weights), engine);
  print_result(arguments, report, format_check(report));
  return report["faults"].empty() ? kDone : kFailed;
}

}  // namespace

const Command kCheck{"check", "say what an engine will do with a model's config; exit 1 on a fault",
                     "ropesearch check --model long-model/ --engine vllm", declare, run};

}  // namespace ropesearch::cli
