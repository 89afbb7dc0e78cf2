#include "search/validate/validate.h"

#include "eval/io/staged.h"
#include "eval/model/fingerprint.h"
#include "search/report/advice.h"
#include "search/report/report.h"
#include "search/run/job.h"
#include "search/validate/summary.h"
#include "search/validate/validator.h"

namespace ropesearch {
namespace {

// A pass is known by its scaling and its tokens, so all other settings may change.
Json settings_of(const Model& model, const std::string& fingerprint) {
  return {{"command", "validate"},
          {"model_fingerprint", fingerprint},
          {"base", model.config.rope.rotary.base}};
}

// A journal is tied to one model's weights, so these get a folder of their own. They leave the
// device before the model's come, and other ranks do not read them. False if it was stopped.
bool run_other_weights(const Model& model, const std::string& fingerprint, Validator& validator,
                       const ValidateRequest& request, Observer observer) {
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
    validator.run_baseline(job.begin(validator.baseline_tokens));
  } catch (const Stopped&) {
    finished = false;
  }
  job.journal().sync();
  job.end(finished);
  return finished;
}

void write_outputs(const Json& summary, const Validator& validator,
                   const ValidateRequest& request) {
  const fs::path& out = request.out;
  auto files = report_files(out, read_settings(out), summary);
  if (request.keep_items) write_private(out / kItemsFile, validator.kept_items);
  if (!request.keep_items) fs::remove(out / kItemsFile);
  files.emplace_back(out / kSummaryFile, json_text(summary));
  write_together(files);
  const fs::path holder = (out / "..").lexically_normal();
  if (run_holding(holder) && has_validation(holder) &&
      fs::equivalent(holder / kValidationFolder, out))
    write_report(holder);
}

}  // namespace

Json run_validation(const Model& model, const ValidateRequest& request, const Observer& observer) {
  RunFolder folder(request.out);
  const Json settings = settings_of(model, fingerprint(model));
  const Baseline baseline = find_baseline(model, settings["model_fingerprint"], request);
  Validator validator(model, baseline, request, observer.notify);
  folder.check(settings);
  if (!baseline.name.empty()) observer.notify("The baseline is " + baseline.name);
  observer.notify(fmt::format("At most {} tokens to run; a task that is not measurable is left out",
                              validator.baseline_tokens + validator.subject_tokens));
  const bool goes_on = !baseline.other || run_other_weights(*baseline.other, baseline.fingerprint,
                                                            validator, request, observer);
  Job job(model, request, folder, settings, validator.limits, observer);
  // A migration moves it.
  const fs::path stored = request.out / kSummaryFile;
  const Json previous = fs::exists(stored) ? read_json(stored) : Json();
  try {
    Scheduler& scheduler =
        job.begin(validator.subject_tokens + (baseline.other ? 0 : validator.baseline_tokens));
    if (!baseline.other) validator.run_baseline(scheduler);
    if (goes_on) validator.run_subjects(scheduler);
  } catch (const Stopped&) {
    observer.notify("Stopping; the outputs hold the lengths that are done");
  }
  job.journal().sync();
  validator.found.device = kind_of(job.cluster().local());
  validator.found.workers = job.cluster().size();
  Json summary = summarise(validator.found, request, model, previous);
  write_outputs(summary, validator, request);
  job.end(validator.found.finished);
  return summary;
}

}  // namespace ropesearch
