// `ropesearch report`
#include "search/report/report.h"

#include <nlohmann/json.hpp>

#include "cli/commands.h"

namespace ropesearch::cli {
namespace {

void declare(po::options_description& options) {
  options.add_options()(
      "run", value("RUN"),
      "a search's, a validation's or a comparison's folder; the flag's name may be left out");
}

ExitCode run(const Arguments& arguments) {
  const std::string path = write_report(arguments.text("run"));
  print_result(arguments, {{"report", path}}, path + "\n");
  return kDone;
}

}  // namespace

const Command kReport{"report",
                      "write a run's report.html, also while it runs",
                      "ropesearch report run/",
                      declare,
                      run,
                      "run"};

}  // namespace ropesearch::cli
