// `ropesearch inspect`
#include "search/stages/inspect.h"

#include <nlohmann/json.hpp>

#include "cli/commands.h"

namespace ropesearch::cli {
namespace {

void declare(po::options_description& options) {
  add_model_options(options);
  auto add = options.add_options();
  add("target-length", value("N"), "the window to plan for (default: the model's own)");
  add("memory", value("BYTES", "80G"), "for the longest input that fits");
  add("tflops", value("N", "600"), "the speed that the search's hours assume");
}

ExitCode run(const Arguments& arguments) {
  const Json report = inspect_model(
      {model_folder(arguments, ModelFiles::config), arguments.optional_count("original-length", 2),
       arguments.optional_count("target-length", 2), arguments.count("memory", 1, INT64_MAX),
       arguments.count("tflops")});
  print_result(arguments, report, format_inspection(report));
  return kDone;
}

}  // namespace

const Command kInspect{"inspect", "show rotary bands, memory and a search's cost, from a config",
                       "ropesearch inspect --model HuggingFaceTB/SmolLM-135M --target-length 32k",
                       declare, run};

}  // namespace ropesearch::cli
