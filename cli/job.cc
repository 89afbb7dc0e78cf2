#include "cli/job.h"

#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>
#include <iostream>

#include "cli/progress.h"
#include "cli/stopper.h"
#include "kernels/error.h"
#include "search/run/cluster.h"

namespace ropesearch::cli {
namespace {

// Never destroyed after an error, since that would wait for ranks that may not answer.
Link* joined = nullptr;
// A worker is still in a pass, so nothing may be torn down.
bool abandoned = false;

// For a thread that cannot wait for the others. The run folder is left as a kill leaves it.
[[noreturn]] void end_now(ExitCode code, const std::string& message) {
  say(message);
  abort_ranks(code);
  std::_Exit(code);
}

int64_t millionths(double passes) { return std::llround(1e6 * passes); }

std::string status_of(const Progress& progress) {
  std::string speed = fmt::format("{:.0f} tokens/s", progress.tokens_per_second());
  if (progress.evaluations == 0) return speed;
  return fmt::format("best loss {:.4f}, {}", progress.best_loss, speed);
}

}  // namespace

void add_job_options(po::options_description& options) {
  add_needle_options(options);
  auto add = options.add_options();
  add("chat", po::bool_switch(),
      "ask through the model's chat template (default: if it answers better so)");
  add("no-chat", po::bool_switch(), "leave the template out");
  add("chat-prefix", value("TEXT", ""),
      "in place of that template, your own text before the context");
  add("chat-suffix", value("TEXT", ""),
      "and between the context and the question; \\n is a newline");
  add("max-data-tokens", value("N"),
      "the most to read of the data (default: 16M, or 256 samples if that is more)");
  add("time-limit", value("TIME"),
      "for this invocation, such as 3h30m or 3:30:00; exits 75 if it is reached");
  add("pass-timeout", value("TIME"),
      "after this a worker counts as hung (default: 10 passes, at least 2m; for a request, 30m)");
  add("no-mpi", po::bool_switch(), "run alone, even as one of several tasks of mpirun or srun");
  add_device_options(options);
}

RunRequest run_request(const Arguments& arguments) {
  RunRequest request{
      .max_data_tokens = arguments.optional_count("max-data-tokens", 1, int64_t{1} << 40),
      .out = arguments.text("out"),
      .workers = worker_request(arguments),
      .command_line = arguments.command_line(),
      .options = arguments.all_given()};
  for (const char* name : {"config", "json", "dry-run"}) request.options.erase(name);
  if (arguments.flag("chat") || arguments.flag("no-chat"))
    request.use_template = arguments.flag("chat");
  if (arguments.flag("chat") && (arguments.flag("no-chat") || arguments.given("chat-prefix") ||
                                 arguments.given("chat-suffix")))
    throw InputError("--chat goes with neither --no-chat nor a template of your own");
  if (arguments.given("pass-timeout")) request.pass_timeout = arguments.seconds("pass-timeout");
  return request;
}

Chat chat_of(const Arguments& arguments) {
  const auto text = [&](const char* name) {
    return boost::replace_all_copy(arguments.text(name), "\\n", "\n");
  };
  return {text("chat-prefix"), text("chat-suffix")};
}

ExitCode run_job(const Arguments& arguments, const std::function<ExitCode(const Observer&)>& lead) {
  const double limit = arguments.given("time-limit") ? arguments.seconds("time-limit") : INFINITY;
  catch_signals();
  if (!arguments.flag("no-mpi")) joined = join_ranks(arguments.text("device") == "cpu").release();
  ExitCode code = kDone;
  if (joined != nullptr && joined->rank > 0) {
    serve_rank_0(*joined, worker_request(arguments));
  } else {
    Stopper stopper(limit, [](const std::string& reason) {
      end_now(kStoppedEarly, reason + " The same command again resumes.");
    });
    std::optional<ProgressBar> bar;
    const auto show = [&](const Progress& progress) {
      stopper.end_pass();
      bar->update(boost::replace_all_copy(std::string(progress.stage), "_", " "),
                  millionths(progress.passes), millionths(progress.total_passes),
                  millionths(progress.reused_passes), status_of(progress));
    };
    const auto should_stop = [&](double pass_seconds) {
      if (!bar) bar.emplace();
      return stopper.should_stop(pass_seconds);
    };
    code = lead({.notify = say,
                 .progress = show,
                 .require_time = [&](double pass_seconds) { stopper.require_room(pass_seconds); },
                 .should_stop = should_stop,
                 .abort = [](const std::string& why) { end_now(kFailed, "ropesearch: " + why); },
                 .abandon_worker = [] { abandoned = true; },
                 .link = joined});
  }
  if (abandoned) {
    std::cout.flush();
    std::fflush(stdout);
    end_now(code, "Ending without the worker that is still in a pass.");
  }
  delete std::exchange(joined, nullptr);
  return code;
}

void abort_ranks(ExitCode code) {
  if (joined != nullptr) {
    say(fmt::format("Rank {} is ending the job.", joined->rank));
    joined->abort(code);
  }
  if (abandoned) std::_Exit(code);
}

}  // namespace ropesearch::cli
