// `ropesearch validate`
#include "search/validate/validate.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "cli/job.h"
#include "cli/progress.h"
#include "kernels/error.h"
#include "search/report/advice.h"

namespace ropesearch::cli {
namespace {

constexpr int64_t kShortestLength = 64;
constexpr int64_t kMostConcurrency = 256;
constexpr int64_t kMostItems = 10'000;

void declare(po::options_description& options) {
  add_model_options(options);
  add_data_options(options);
  const auto several = [](const char* name) {
    return po::value<std::vector<std::string>>()->multitoken()->value_name(name);
  };
  auto add = options.add_options();
  add("scaling", several("SPEC..."),
      "to test beside the untouched model, as in `score`; may be repeated");
  add("endpoint", value("URL"),
      "ask this OpenAI-compatible server, such as http://127.0.0.1:8080/v1, with the key "
      "OPENAI_API_KEY; --model then gives only the tokenizer and the lengths");
  add("served-model", value("NAME"), "its name there, if the server lists several");
  add("concurrency", value("N", "1"), "requests to it at a time");
  add("baseline", value("MODEL"),
      "the model, or a second server, to compare with (default: an export's original)");
  add("baseline-served-model", value("NAME"), "its name on that server");
  add_choice(options, "engine", engine_names(), nullptr,
             "give short prompts the factors that this engine does: {} (default: the worse list)");
  add("lengths", several("N,N"), "the lengths to test, such as 8k,32k,128k");
  add("out", value("DIR"), "the folder for the results; the same command again resumes it");
  add("tasks", value("NAME,NAME", "all"), "all, none, or some by name");
  add("ruler", several("FILE..."), "more tasks, as RULER's JSON Lines");
  add("questions", several("FILE..."),
      "more tasks, as JSON Lines of a context, a question and its answers");
  add("generate", po::bool_switch(),
      "score by whether the generated text contains the answer, as --questions and servers do");
  add("samples", value("N"),
      "items for each task and length (default: 20, or up to 80 where they share contexts)");
  add("depths", value("N", "5"), "how many depths they are spread over");
  add("text-samples", value("N", "4"), "for the short context and the loss by position");
  add("control-length", value("N"), "of the short controls (default: 512, or the window if less)");
  add("require-length", value("N"), "exit 1 unless every measurable task holds up to there");
  add("max-short-loss", value("PERCENT"), "exit 1 if a scaling raises the short-context loss more");
  add("hourly-price", value("X"), "of the server at --endpoint, for the price of a request");
  add("keep-items", po::bool_switch(), "write every item's tokens and result to items.jsonl");
  add("dry-run", po::bool_switch(), "check everything and print the cost, but create nothing");
  add_job_options(options);
}

std::vector<std::string> split(const std::string& list) {
  std::vector<std::string> parts;
  std::istringstream stream(list + ",");
  for (std::string part; std::getline(stream >> std::ws, part, ',');) parts.push_back(part);
  return parts;
}

std::vector<const Task*> tasks_of(const std::string& list) {
  const std::vector<std::string> wanted = split(list);
  std::vector<const Task*> tasks;
  std::vector<std::string_view> names = {"all", "none"};
  for (const Task& task : all_tasks()) {
    names.push_back(task.name);
    if (std::ranges::count(wanted, "all") + std::ranges::count(wanted, task.name) > 0)
      tasks.push_back(&task);
  }
  if (std::ranges::count(wanted, "none") > 0 && !tasks.empty())
    throw InputError("--tasks {}: none goes with no other", list);
  for (const std::string& name : wanted) {
    if (std::ranges::count(names, name) == 0)
      throw InputError("--tasks {}: expected some of {}", name, fmt::join(names, ", "));
  }
  return tasks;
}

void read_servers(const Arguments& arguments, ValidateRequest& request) {
  const auto server = [&](const char* address, const char* name) {
    check_url(arguments.text(address));
    return EndpointRequest{arguments.text(address), arguments.given(name)
                                                        ? std::optional(arguments.text(name))
                                                        : std::nullopt};
  };
  if (arguments.given("endpoint")) request.endpoint = server("endpoint", "served-model");
  if (arguments.given("baseline") && is_url(arguments.text("baseline")))
    request.baseline_endpoint = server("baseline", "baseline-served-model");
  request.concurrency = arguments.count("concurrency", 1, kMostConcurrency);
  if (request.endpoint && !request.scalings.empty()) {
    throw InputError(
        "--scaling does not go with --endpoint, which runs its own. Validate the scaling with "
        "--generate into the same --out, and the two are paired");
  }
  if (arguments.given("hourly-price") && !request.endpoint) {
    throw InputError(
        "--hourly-price needs --endpoint: this evaluator's times say nothing of what a server's "
        "request costs");
  }
  if ((arguments.given("served-model") && !request.endpoint) ||
      (arguments.given("baseline-served-model") && !request.baseline_endpoint))
    throw InputError("a served model's name goes with its server's address");
}

ValidateRequest request_of(const Arguments& arguments) {
  ValidateRequest request{run_request(arguments)};
  const std::vector<int64_t> written = arguments.counts("lengths", kShortestLength);
  const std::set<int64_t> lengths(written.begin(), written.end());
  request.lengths = {lengths.begin(), lengths.end()};
  request.data = corpus_source(arguments);
  if (arguments.given("scaling")) request.scalings = arguments.texts("scaling");
  if (arguments.given("ruler")) request.ruler = arguments.paths("ruler");
  if (arguments.given("engine")) request.engine = &find_engine(arguments.text("engine"));
  request.tasks = tasks_of(arguments.text("tasks"));
  request.items = arguments.optional_count("samples", 1, kMostItems);
  request.depths = arguments.count("depths", 1, kMostItems);
  request.text_samples = arguments.count("text-samples", 1, kMostItems);
  request.control_length = arguments.optional_count("control-length", kShortestLength);
  request.wording = needle_wording(arguments).value_or(kDefaultNeedle);
  check_wording(request.wording, 1);
  if (arguments.given("questions")) request.questions = arguments.paths("questions");
  read_servers(arguments, request);
  request.asking = {chat_of(arguments), arguments.flag("generate") || !request.questions.empty() ||
                                            request.endpoint || request.baseline_endpoint};
  request.original_length = arguments.optional_count("original-length", 2);
  request.dry_run = arguments.flag("dry-run");
  request.seed = arguments.count("seed", 0, INT64_MAX);
  request.keep_items = arguments.flag("keep-items");
  request.hourly_price = arguments.optional_number("hourly-price");
  request.required_length = arguments.optional_count("require-length");
  request.max_short_loss = arguments.optional_number("max-short-loss");
  if (arguments.given("needles"))
    throw InputError("--needles is for `search`; here each task sets its own");
  if (request.required_length > request.lengths.back()) {
    throw InputError("--require-length {} is past the longest of --lengths",
                     arguments.text("require-length"));
  }
  return request;
}

ExitCode run(const Arguments& arguments) {
  return run_job(arguments, [&](const Observer& observer) {
    ValidateRequest request = request_of(arguments);
    find_job_model(arguments, request,
                   request.endpoint ? ModelFiles::without_weights : ModelFiles::all);
    if (!request.baseline_endpoint) request.baseline = baseline_folder(arguments, ModelFiles::all);
    const Json summary =
        request.endpoint
            ? run_served_validation(request, observer)
            : run_validation(open_model(arguments, request.model_folder), request, observer);
    if (request.dry_run) {
      print_result(arguments, summary, format_plan(summary));
      return kDone;
    }
    say(fmt::format("Wrote summary.json, report.html and two CSV tables in {}",
                    request.out.string()));
    const Advice advice = advise_on_validation(with_stale_marks(summary, request.out), {});
    print_result(arguments, summary, format_advice(advice) + format_validation(summary));
    if (summary["finished"].get<bool>()) return summary["failures"].empty() ? kDone : kFailed;
    say("Stopped early. The same command again resumes.");
    return kStoppedEarly;
  });
}

}  // namespace

const Command kValidate{
    "validate", "test what a scaling lets the model do, and find its effective length",
    "ropesearch validate --model HuggingFaceTB/SmolLM-135M --data books/ --scaling run/ "
    "--lengths 2k,4k --out run/validation",
    declare, run};

}  // namespace ropesearch::cli
