// `ropesearch compare`
#include "search/compare/compare.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/job.h"
#include "cli/progress.h"

namespace ropesearch::cli {
namespace {

constexpr int64_t kMostSamples = 10'000;

void declare(po::options_description& options) {
  const auto several = [](const char* name) {
    return po::value<std::vector<std::string>>()->multitoken()->value_name(name);
  };
  options.add_options()("scaling", several("RUN..."),
                        "runs, their gains.safetensors, exported or tuned models, and any scaling "
                        "of `score`; the flag's name may be left out");
  add_data_options(options);
  auto add = options.add_options();
  add("out", value("DIR"), "the folder for the results; the same command again resumes it");
  add("length", value("N"),
      "tokens in a sample (default: the least that a run or an export is for)");
  add("samples", value("N", "16"), "at most; each is one pass for each scaling");
  add("searched", several("RUN..."),
      "also leave out what these have read, such as an export's run");
  add("dry-run", po::bool_switch(), "check everything and print the cost, but create nothing");
  add_model_options(options);
  add_job_options(options);
}

CompareRequest request_of(const Arguments& arguments) {
  CompareRequest request{run_request(arguments)};
  request.data = corpus_source(arguments);
  if (arguments.given("scaling")) request.scalings = arguments.texts("scaling");
  if (arguments.given("searched")) request.searched = arguments.paths("searched");
  request.original_length = arguments.optional_count("original-length", 2);
  request.length = arguments.optional_count("length", 2);
  request.samples = arguments.count("samples", 2, kMostSamples);
  request.needles = needle_count(arguments);
  request.wording = needle_wording(arguments);
  request.chat = chat_of(arguments);
  request.seed = arguments.count("seed", 0, INT64_MAX);
  request.dry_run = arguments.flag("dry-run");
  if (arguments.given("model") || arguments.given("revision")) find_job_model(arguments, request);
  return request;
}

ExitCode run(const Arguments& arguments) {
  return run_job(arguments, [&](const Observer& observer) {
    const CompareRequest request = request_of(arguments);
    const Json summary = run_comparison(request, observer);
    if (!request.dry_run)
      say(fmt::format("Wrote summary.json and report.html in {}", request.out.string()));
    print_result(arguments, summary, format_comparison(summary));
    return request.dry_run || summary["finished"] == true ? kDone : kStoppedEarly;
  });
}

}  // namespace

const Command kCompare{"compare",
                       "set runs and exports side by side, on text that none has searched",
                       "ropesearch compare run-a/ run-b/ yarn:4 --data books/ --out comparison/",
                       declare,
                       run,
                       "scaling"};

}  // namespace ropesearch::cli
