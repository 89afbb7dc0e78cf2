#include "cli/job.h"

#include <fmt/format.h>

#include <atomic>
#include <boost/algorithm/string/replace.hpp>
#include <csignal>

#include "cli/progress.h"
#include "kernels/error.h"
#include "search/run/cluster.h"

namespace ropesearch::cli {
namespace {

using Clock = std::chrono::steady_clock;

const Clock::time_point kStarted = Clock::now();
std::atomic<bool> signalled = false;
// Never destroyed after an error, since that would wait for ranks that may not answer.
Link* joined = nullptr;

void catch_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) {
    std::signal(signal, [](int) { signalled = true; });
  }
}

// The last moment at which a pass may end, which leaves time to write the outputs.
double deadline(const Arguments& arguments) {
  if (!arguments.given("time-limit")) return INFINITY;
  const double limit = arguments.seconds("time-limit");
  return limit - std::clamp(limit / 50, 0.5, 30.0);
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
  add("chat-prefix", value("TEXT", ""), "an instruction-tuned model's template before the context");
  add("chat-suffix", value("TEXT", ""),
      "and between the context and the question; \\n is a newline");
  add("max-data-tokens", value("N"),
      "the most to read of the data (default: 16M, or 256 samples if that is more)");
  add("time-limit", value("TIME"), "for this invocation, such as 3h30m; exits 75 if it is reached");
  add("pass-timeout", value("TIME"),
      "after this a worker counts as hung (default: 10 passes, at least 2m)");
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
  const double last_moment = deadline(arguments);
  // A full quota is then an error like any other.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGUSR1, [](int) { signalled = true; });
  if (!arguments.flag("no-mpi")) joined = join_ranks().release();
  ExitCode code = kDone;
  if (joined != nullptr && joined->rank > 0) {
    catch_signals();
    serve_rank_0(*joined, worker_request(arguments));
  } else {
    std::optional<ProgressBar> bar;
    // Until the first pass there is nothing to save, and SIGINT and SIGTERM end the process.
    const auto should_stop = [&](double pass_seconds) {
      if (!bar) {
        catch_signals();
        bar.emplace();
      }
      return signalled ||
             std::chrono::duration<double>(Clock::now() - kStarted).count() + pass_seconds >=
                 last_moment;
    };
    const auto show = [&](const Progress& progress) {
      if (!bar) return;
      bar->update(boost::replace_all_copy(std::string(progress.stage), "_", " "),
                  millionths(progress.passes), millionths(progress.total_passes),
                  millionths(progress.reused_passes), status_of(progress));
    };
    const auto abort = [](const std::string& message) {
      say("ropesearch: " + message);
      abort_ranks(kFailed);
      std::_Exit(kFailed);
    };
    code = lead({say, show, should_stop, abort, joined});
  }
  delete std::exchange(joined, nullptr);
  return code;
}

void abort_ranks(ExitCode code) {
  if (joined == nullptr) return;
  say(fmt::format("Rank {} is ending the job.", joined->rank));
  joined->abort(code);
}

}  // namespace ropesearch::cli
