#include "search/run/job.h"

#include <nlohmann/json.hpp>

#include "eval/bench/bench.h"
#include "eval/io/fields.h"
#include "eval/pass/mapped_bytes.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

bool a_worker_was_abandoned = false;

// A resumed run keeps its dtype and attention path, unless the user asks for others.
WorkerRequest pinned(WorkerRequest request, const fs::path& folder) {
  const Json json = read_settings(folder);
  const Fields recorded(json, (folder / kSettingsFile).string());
  DeviceRequest& device = request.device;
  if (!device.dtype) device.dtype = parse_dtype(recorded.text("dtype"));
  if (device.attention == "auto") device.attention = recorded.text("attention");
  return request;
}

// On every worker at once. The first try warms up.
double time_tokens(const Model& model, const Workers& workers, int64_t tokens) {
  using Clock = std::chrono::steady_clock;
  const PassRequest request{model.config.rope.folded,
                            {.context = {std::vector<Token>(tokens)}, .sums = {{1, tokens}}}};
  std::chrono::duration<double> took{};
  for (int tries = 0; tries < 2; ++tries) {
    const Clock::time_point began = Clock::now();
    workers.run(workers.size(), [&](Evaluator& evaluator, int64_t) {
      evaluator.run(request);
      return true;
    });
    took = Clock::now() - began;
  }
  return took.count();
}

double time_streaming(const Model& model, const Workers& workers) {
  if (workers.streamed_bytes() == 0) return 0;
  // A GPU is sent whole layers, but the CPU reads only the experts that its tokens choose.
  return workers.front().backend().name() == "cpu" ? MappedBytes(model.weights).seconds_to_read()
                                                   : time_tokens(model, workers, 2);
}

// From an eighth of a pass, or from more if streaming would be much of that, since it does not grow
// with the length.
double time_a_pass(const Model& model, const Workers& workers, int64_t length, double streaming) {
  for (int64_t tokens = std::max<int64_t>(length / 8, 2);; tokens = std::min(2 * tokens, length)) {
    const double took = time_tokens(model, workers, tokens);
    if (took >= 4 * streaming || tokens >= length)
      return took * pass_flops(model.config, length) / pass_flops(model.config, tokens);
  }
}

// Relative where the model lies inside the run folder, so that the two can move together.
fs::path path_for_export(const RunRequest& request) {
  const fs::path inside = fs::proximate(request.model_folder, request.out);
  return *inside.begin() == ".." ? fs::canonical(request.model_folder) : inside;
}

}  // namespace

Job::Job(const Model& model, const RunRequest& request, RunFolder& folder, const Json& settings,
         const PassLimits& limits, const Observer& observer,
         const std::optional<PassLimits>& fallback)
    : request_(request),
      folder_(folder),
      observer_(observer),
      settings_(std::make_unique<Json>(settings)) {
  if (a_worker_was_abandoned) {
    throw std::runtime_error(
        "a worker is still in an earlier model's pass, and holds its device; the same command "
        "again resumes");
  }
  folder.check(settings);
  const Assignment assignment{
      request.model_folder, settings.at("model_fingerprint"),
      folder.is_tied() ? pinned(request.workers, request.out) : request.workers, limits, fallback};
  cluster_ = std::make_unique<Cluster>(model, assignment, observer.link, observer.notify);
  const Backend& backend = cluster_->local().front().backend();
  folder.check({{"dtype", name_of(backend.dtype())}});
  settings_->update({{"dtype", name_of(backend.dtype())},
                     {"attention", backend.name() == "cpu" ? "auto" : backend.attention_path()},
                     {"model_folder", path_for_export(request).string()},
                     {"command_line", request.command_line},
                     {"options", request.options}});
  if (const auto revision = request.options.find("revision"); revision != request.options.end()) {
    settings_->update({{"hub_model", request.options.at("model").front()},
                       {"revision", revision->second.front()}});
  }
  for (const fs::path& path : request.data.paths) (*settings_)["data"].push_back(path.string());
  const Workers& workers = cluster_->local();
  streaming_seconds_ = time_streaming(model, workers);
  pass_seconds_ = time_a_pass(model, workers, limits.length, streaming_seconds_);
  if (workers.streamed_bytes() > 0) {
    observer.notify(fmt::format(
        "Streaming: each pass, however short, reads {} of weights from their files, in {:.2g} s",
        format_bytes(workers.streamed_bytes()), streaming_seconds_));
  }
  if (folder.is_current())
    journal_ = std::make_unique<Journal>(request.out / kJournalFile, observer.notify);
}

Job::~Job() {
  if (!scheduler_ || scheduler_->finish()) return;
  // That worker still uses its device, and its rank would not answer.
  std::ignore = cluster_.release();
  a_worker_was_abandoned = true;
  observer_.abandon_worker();
}

int64_t Job::workers_sharing() const {
  const Workers& local = cluster_->local();
  return local.front().backend().name() == "cpu" ? local.size() : 1;
}

std::string Job::dtype() const { return settings_->at("dtype"); }

double Job::recorded_passes() const {
  double sum = 0;
  if (!journal_) return sum;
  for (const auto& [stage, passes] : journal_->passes()) sum += passes;
  return sum;
}

void Job::record(const std::string& key, const Json& value) {
  (*settings_)[key] = value;
  if (!scheduler_) return;
  Json stored = read_settings(request_.out);
  if (std::exchange(stored[key], value) != value) write_json(request_.out / kSettingsFile, stored);
}

Scheduler& Job::begin(int64_t total_tokens) {
  const auto length = static_cast<double>(limits().length);
  return begin(static_cast<double>(total_tokens) / length, [length](const PassInput& input) {
    return static_cast<double>(input.tokens()) / length;
  });
}

Scheduler& Job::begin(double total_passes, std::function<double(const PassInput&)> cost) {
  if (!folder_.resumes()) observer_.require_time(pass_seconds_);
  folder_.create(*settings_, observer_.notify);
  follow_model(request_);
  if (!journal_)
    journal_ = std::make_unique<Journal>(request_.out / kJournalFile, observer_.notify);
  Observer watching = observer_;
  watching.progress = [this](const Progress& progress) {
    observer_.progress(progress);
    if (progress.seconds < next_progress_) return;
    next_progress_ = progress.seconds + 2;
    write_progress(progress, "running");
  };
  watching.abort = [this](const std::string& why) {
    write_failure(why);
    observer_.abort(why);
  };
  scheduler_ = std::make_unique<Scheduler>(
      *journal_, cluster_->executor(), watching,
      Pace{total_passes, pass_seconds_, request_.pass_timeout, std::move(cost)});
  write_progress(scheduler_->progress(), "running");
  return *scheduler_;
}

void Job::watch(const std::function<void()>& work) try { work(); } catch (const Stopped&) {
  throw;
} catch (const std::exception& error) {
  write_failure(error.what());
  throw;
}

void Job::write_failure(const std::string& error) noexcept try {
  write_progress(scheduler_->progress(), "failed", error.c_str());
  journal_->sync();
} catch (const std::exception&) {
  // The first error is the one to report, and a full disk may be the cause of both.
}

void Job::end(bool finished) {
  make_text_private(request_.out);
  Progress progress = scheduler_->progress();
  if (finished) progress.total_passes = progress.passes;
  write_progress(progress, finished ? "finished" : "stopped");
}

void Job::write_progress(const Progress& progress, const char* state, const char* error) {
  if (state != std::string_view("running")) next_progress_ = INFINITY;
  const double left = std::max(progress.total_passes - progress.passes, 0.0);
  write_json(request_.out / kProgressFile,
             {{"state", state},
              {"error", error == nullptr ? Json() : Json(error)},
              {"stage", progress.stage},
              {"tokens", progress.tokens},
              {"total_tokens",
               progress.tokens + std::llround(left * static_cast<double>(limits().length))},
              {"passes", progress.passes},
              {"total_passes", progress.passes + left},
              {"evaluations", progress.evaluations},
              {"best_loss", progress.best_loss},
              {"tokens_per_second", progress.tokens_per_second()},
              {"seconds_left", progress.seconds_left()},
              {"workers", cluster_->size()},
              {"command_line", request_.command_line},
              {"options", request_.options},
              {"updated", std::time(nullptr)}});
}

void follow_model(const RunRequest& request) {
  Json settings = read_settings(request.out);
  const fs::path recorded = settings.value("model_folder", "");
  if (recorded == path_for_export(request) ||
      (recorded.is_relative() && fs::exists(request.out / recorded / kConfigFile)))
    return;
  settings["model_folder"] = path_for_export(request).string();
  write_json(request.out / kSettingsFile, settings);
}

void check_vocabulary(const std::vector<Document>& documents, const Model& model) {
  for (const Document& document : documents) {
    const Token largest = std::ranges::max(document.tokens);
    if (largest < model.config.vocabulary) continue;
    throw InputError(
        "{} has token id {}, but the model's vocabulary is {}; is the tokenizer its own?",
        document.name, largest, model.config.vocabulary);
  }
}

}  // namespace ropesearch
