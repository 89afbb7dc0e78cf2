#include "search/validate/validate.h"

#include "eval/model/fingerprint.h"
#include "kernels/error.h"
#include "search/run/job.h"
#include "search/stages/chat_choice.h"
#include "search/validate/local_reader.h"
#include "search/validate/outputs.h"
#include "search/validate/served_reader.h"
#include "search/validate/subjects.h"
#include "search/validate/summary.h"

namespace ropesearch {
namespace {

constexpr double kUsualRequestSeconds = 1800;

// A pass is known by its scaling and its tokens, so all other settings may change.
Json settings_of(const Model& model, const std::string& fingerprint) {
  return {{"command", "validate"},
          {"model_fingerprint", fingerprint},
          {"base", model.config.rope.rotary.base}};
}

// The user's choice, or that of a search under test or around --out, or of the folder's last
// validation.
void settle_asking(ValidateRequest& request, const std::vector<Subject>& subjects,
                   const Json& previous, const std::function<bool(const ChatFrame&)>& is_better,
                   const Notify& notify) {
  std::optional<bool> choice = request.use_template;
  for (const Subject& subject : subjects) {
    if (!choice && subject.spec.run && recorded_chat(*subject.spec.run) == true) choice = true;
  }
  const std::optional<fs::path> holder = run_holding((request.out / "..").lexically_normal());
  if (!choice && holder && recorded_chat(*holder) == true) choice = true;
  if (!choice && !previous.is_null()) choice = previous.value("chat", false);
  Asking& asking = request.asking;
  asking.chat = settle_chat(asking.chat, choice, request.model_folder, is_better, notify);
  asking.stop_tokens = stop_tokens_of(request.model_folder, Tokenizer(request.model_folder));
}

Endpoint connect(const EndpointRequest& server, const ValidateRequest& request,
                 const Notify& notify) {
  return {server, request.pass_timeout.value_or(kUsualRequestSeconds), notify};
}

// The template is how servers are used, and some put it around a plain prompt too. So it stays
// unless it is clearly worse.
bool serves_better_in_chat(const Endpoint& endpoint) {
  constexpr int64_t kTokens = 32;
  int64_t lead = 0;
  for (const ChatTrial& trial : chat_trials()) {
    for (const bool is_turn : {true, false}) {
      const Reply reply = endpoint.complete(trial.text + (is_turn ? "" : "\n"), is_turn, kTokens);
      if (is_turn && !reply.refusal.empty()) return false;
      if (reply.text.find(trial.value) != std::string::npos) lead += is_turn ? 1 : -1;
    }
  }
  return 4 * lead >= -std::ssize(chat_trials());
}

void take_items_of(const Json& local, ValidateRequest& request) {
  if (local.is_null() || !local.value("generate", false)) return;
  for (const auto& [name, task] : local.at("tasks").items())
    request.items_per_context[name] = task.at("items_per_context");
  for (const Json& subject : local.at("scalings")) {
    if (subject.contains("file"))
      request.scored_files.push_back(request.out / subject["file"].get<std::string>());
  }
}

// A journal is tied to one model's weights, so these get a folder of their own. They leave the
// device before the model's come, and other ranks do not read them. False if it was stopped.
bool run_other_weights(const Model& model, const std::string& fingerprint, Validator& validator,
                       const ValidateRequest& request, Observer observer) {
  check_vocabulary(validator.documents(), model);
  RunRequest own = request;
  own.model_folder = request.baseline.value_or("");
  own.out = request.out / ("baseline-" + fingerprint);
  own.options.clear();
  observer.link = nullptr;
  PassLimits limits = validator.limits;
  limits.length = validator.found.window;
  RunFolder folder(own.out);
  Job job(model, own, folder, settings_of(model, fingerprint), limits, observer);
  bool finished = true;
  try {
    LocalReader reader(job.begin(validator.baseline_tokens), Tokenizer(own.model_folder));
    job.watch([&] { validator.run_baseline(reader); });
  } catch (const Stopped&) {
    finished = false;
  }
  job.journal().sync();
  job.end(finished);
  return finished;
}

ServedReader reader_of(const Endpoint& endpoint, ReplyLog& log, const ValidateRequest& request) {
  const bool has_baseline = request.baseline || request.baseline_endpoint;
  return {endpoint,
          log,
          Tokenizer(request.model_folder),
          request.asking.chat.frame,
          request.concurrency,
          has_baseline};
}

// Runs the baseline, unless its own weights have, and then the subjects on `reader`.
void run_all(Validator& validator, const Baseline& baseline, Reader& reader,
             const std::optional<Endpoint>& second, std::optional<ReplyLog>& log,
             const ValidateRequest& request, const Notify& notify) try {
  if (second && log) {
    ServedReader served = reader_of(*second, *log, request);
    validator.run_baseline(served);
  } else if (!baseline.other) {
    validator.run_baseline(reader);
  }
  validator.run_subjects(reader);
  if (log) log->remove();
} catch (const Stopped&) {
  notify("Stopping; the outputs hold the lengths that are done");
}

std::optional<Endpoint> connect_if(const std::optional<EndpointRequest>& server,
                                   const ValidateRequest& request, const Notify& notify) {
  if (!server || request.dry_run) return std::nullopt;
  return connect(*server, request, notify);
}

Json plan_of(const Validator& validator, const ValidateRequest& request) {
  return {{"dry_run", true},
          {"chat", request.asking.chat.frame.has_value()},
          {"tokens", validator.baseline_tokens + validator.subject_tokens}};
}

}  // namespace

Json run_validation(const Model& model, ValidateRequest request, const Observer& observer) {
  const Notify& notify = observer.notify;
  RunFolder folder(request.out);
  const Json settings = settings_of(model, fingerprint(model));
  folder.check(settings);
  const Json previous = stored_summary(request.out);
  const RopeConfig& rope = model.config.rope;
  const Baseline baseline = find_baseline(rope, settings["model_fingerprint"], request);
  std::vector<Subject> subjects = subjects_of(request, model.config, notify);
  settle_asking(
      request, subjects, previous,
      [&](const ChatFrame& frame) { return answers_better_in(frame, model, request); }, notify);
  Validator validator(rope, std::move(subjects), baseline, request, notify);
  check_vocabulary(validator.documents(), model);
  const std::optional<Endpoint> second = connect_if(baseline.endpoint, request, notify);
  if (!baseline.name.empty()) notify("The baseline is " + baseline.name);
  const int64_t tokens = validator.baseline_tokens + validator.subject_tokens;
  notify(
      fmt::format("At most {} tokens to run; a task that is not measurable is left out", tokens));
  const bool goes_on =
      !baseline.other || request.dry_run ||
      run_other_weights(*baseline.other, baseline.fingerprint, validator, request, observer);
  Job job(model, request, folder, settings, validator.limits, observer);
  if (request.dry_run) {
    Json plan = plan_of(validator, request);
    const double passes =
        static_cast<double>(tokens) / static_cast<double>(validator.limits.length);
    const double device_hours = passes * job.pass_seconds() / 3600;
    plan.update({{"pass_equivalents", passes},
                 {"workers", job.cluster().size()},
                 {"bytes_per_worker", job.cluster().local().front().plan().total_bytes()},
                 {"streamed_bytes", job.cluster().local().streamed_bytes()},
                 {"streaming_seconds", job.streaming_seconds()},
                 {"hours", device_hours / static_cast<double>(job.cluster().size())}});
    return plan;
  }
  Scheduler& scheduler = job.begin(baseline.other || second ? validator.subject_tokens : tokens);
  LocalReader reader(scheduler, Tokenizer(request.model_folder));
  std::optional<ReplyLog> log;
  if (second) log.emplace(request.out / kRepliesFile, observer, validator.request_tokens);
  Json summary;
  const auto run_and_write = [&] {
    Validator attempt = validator;
    if (goes_on) run_all(attempt, baseline, reader, second, log, request, notify);
    job.journal().sync();
    attempt.found.device = scheduler.kind();
    attempt.found.workers = job.cluster().size();
    summary = write_outputs(attempt, request, read_architecture(request.model_folder), previous);
    job.end(attempt.found.finished);
  };
  // Other weights have run on the present kind of device.
  job.watch([&] { baseline.other ? run_and_write() : scheduler.on_one_kind(run_and_write); });
  return summary;
}

Json run_served_validation(ValidateRequest request, const Observer& observer) {
  const Notify& notify = observer.notify;
  if (observer.link != nullptr) throw InputError("--endpoint needs one process; give --no-mpi");
  RunFolder folder(request.out);
  folder.check({{"command", "validate"}});
  const Json previous = stored_summary(request.out);
  const Architecture model = read_architecture(request.model_folder);
  RopeConfig rope = model.rope();
  if (request.original_length) rope.set_original_length(*request.original_length);
  const Baseline baseline = find_baseline(rope, "", request);
  const std::optional<Endpoint> endpoint = connect_if(request.endpoint, request, notify);
  const std::optional<Endpoint> second = connect_if(baseline.endpoint, request, notify);
  // What it claims is not known, and no scaling of ours applies.
  std::vector<Subject> subjects = {{"model", {{rope.scaling, std::nullopt, INT32_MAX}}, true}};
  settle_asking(
      request, subjects, previous,
      [&](const ChatFrame&) { return !endpoint || serves_better_in_chat(*endpoint); }, notify);
  take_items_of(newest_local(previous), request);
  Validator validator(rope, std::move(subjects), baseline, request, notify);
  if (!endpoint) {
    Json plan = plan_of(validator, request);
    plan.update({{"tokens", validator.request_tokens}, {"requests", validator.requests}});
    return plan;
  }
  notify(
      fmt::format("At most {} requests with {} tokens; a task that is not measurable is left out",
                  validator.requests, validator.request_tokens));
  folder.create({{"command", "validate"},
                 {"model_folder", request.model_folder.string()},
                 {"command_line", request.command_line}},
                notify);
  std::optional<ReplyLog> log(std::in_place, request.out / kRepliesFile, observer,
                              validator.request_tokens);
  ServedReader reader = reader_of(*endpoint, *log, request);
  if (!baseline.other ||
      run_other_weights(*baseline.other, baseline.fingerprint, validator, request, observer))
    run_all(validator, baseline, reader, second, log, request, notify);
  if (reader.lacked_counts()) {
    validator.found.notes.emplace_back(
        "The server did not count its prompts' tokens, so a prompt that it cut counts as a wrong "
        "answer.");
  }
  validator.found.device = "a server";
  validator.found.workers = request.concurrency;
  return write_outputs(validator, request, model, previous);
}

}  // namespace ropesearch
