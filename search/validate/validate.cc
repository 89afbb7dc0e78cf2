#include "search/validate/validate.h"

#include <bit>
#include <deque>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "eval/io/serialise.h"
#include "eval/io/staged.h"
#include "eval/model/fingerprint.h"
#include "eval/model/gains_file.h"
#include "eval/tasks/objective.h"
#include "kernels/error.h"
#include "search/report/report.h"
#include "search/run/job.h"
#include "search/stages/samples.h"
#include "search/validate/contexts.h"
#include "search/validate/findings.h"

namespace ropesearch {
namespace {

constexpr int64_t kUsualControlLength = 512;

// A context that is ready to be run.
struct Question {
  std::string task;
  int64_t length = 0;  // Its column.
  ItemContext context;
};

int64_t control_length_of(const ValidateRequest& request, int64_t window) {
  const int64_t length = request.control_length.value_or(std::min(window, kUsualControlLength));
  if (length > window)
    throw InputError("--control-length {} is past the model's window of {}", length, window);
  return length;
}

std::vector<Subject> subjects_of(const ValidateRequest& request, const ModelConfig& config,
                                 const Notify& notify) {
  std::vector<Subject> subjects = {{"model", config.rope.scaling, config.rope.max_positions}};
  for (const std::string& name : request.scalings) {
    if (std::ranges::count(subjects, name, &Subject::name) > 0) continue;
    const ScalingSpec spec = parse_spec(name, config, request.model_folder, notify);
    subjects.push_back({name, spec.rule, spec.claimed_length});
  }
  return subjects;
}

class Validator {
 public:
  Validator(const Model& model, const ValidateRequest& request, const Notify& notify)
      : found{.control_length =
                  control_length_of(request, model.config.rope.rotary.original_length),
              .subjects = subjects_of(request, model.config, notify)},
        limits{std::max(request.lengths.back(), model.config.rope.rotary.original_length)},
        request_(request),
        notify_(notify),
        window_(model.config.rope.rotary.original_length),
        tokenizer_(request.model_folder),
        text_(request, limits.length, tokenizer_, notify),
        maker_(request, found.control_length, text_, tokenizer_) {
    check_vocabulary(text_.documents(), model);
    found.searched_tokens = text_.searched_tokens();
    total_tokens =
        std::ssize(found.subjects) * request.text_samples * (2 * window_ + request.lengths.back());
    for (const Task* task : request.tasks) add_task(*task);
    for (const fs::path& path : request.ruler) add_ruler(path);
  }

  // Throws Stopped.
  void run(Scheduler& scheduler) {
    scheduler_ = &scheduler;
    run_controls();
    run_short_context();
    for (const int64_t length : request_.lengths) {
      std::vector<Question> questions;
      for (size_t task = 0; task < groupings_.size(); ++task) {
        if (found.tasks[task].measurable()) add_questions(task, length, false, questions);
      }
      run_matrix(questions);
    }
    run_matrix(ruler_);
    run_positions();
    found.finished = true;
  }

  Validation found;
  PassLimits limits;
  int64_t total_tokens = 0;  // An upper bound.
  std::string kept_items;

 private:
  void add_task(const Task& task) {
    found.tasks.push_back({std::string(task.name)});
    int64_t most = 0;
    for (const Grouping& grouping : groupings_.emplace_back(maker_.groupings(task))) {
      const int64_t branches = maker_.cover(grouping, limits);
      int64_t matrix = 0;
      for (const int64_t length : request_.lengths)
        matrix += std::ssize(found.subjects) * (length + branches);
      const int64_t control = found.control_length + branches;
      total_tokens += grouping.contexts() * control;
      most = std::max(most, grouping.contexts() * (control + matrix));
    }
    total_tokens += most;
  }

  // RULER names every file validation.jsonl, in a folder named for the task.
  void add_ruler(const fs::path& path) {
    const fs::path whole = fs::absolute(path).lexically_normal();
    std::string name =
        "ruler:" +
        (path.stem() == "validation" ? whole.parent_path().filename() : path.stem()).string();
    if (std::ranges::count(found.tasks, name, &TaskFindings::name) == 0)
      found.tasks.push_back({name, false});
    for (ItemContext& context : read_ruler(path, request_.chat, tokenizer_)) {
      limits.cover(context.input);
      total_tokens += std::ssize(found.subjects) * context.input.tokens();
      const auto column = static_cast<int64_t>(std::bit_ceil<uint64_t>(context.length()));
      ruler_.push_back({name, column, std::move(context)});
    }
  }

  void add_questions(size_t task, int64_t length, bool without_facts,
                     std::vector<Question>& to) const {
    const Grouping& grouping = groupings_[task].front();
    std::vector<ItemContext> contexts = maker_.make(grouping, length, without_facts);
    std::set<std::optional<int64_t>> windows;
    for (const ItemContext& context : contexts) windows.insert(context.window);
    if (windows.size() < contexts.size() && !without_facts) {
      notify_(
          fmt::format("{} at {} tokens: the text holds only {} of {} contexts, so they are used "
                      "again with other facts and count once; more --data narrows the interval",
                      grouping.task->name, length, windows.size(), contexts.size()));
    }
    for (ItemContext& context : contexts)
      to.push_back({found.tasks[task].name, length, std::move(context)});
  }

  // For each question, its result under each subject.
  ResultTable ask_all(std::string_view stage, std::span<const Subject> subjects,
                      const std::vector<Question>& questions) {
    std::deque<Scaling> scalings;
    std::vector<PassView> passes;
    for (const Question& question : questions) {
      for (const Subject& subject : subjects) {
        passes.push_back({&scalings.emplace_back(subject.rule(question.context.length())),
                          &question.context.input});
      }
    }
    std::vector<PassResult> results = scheduler_->run(stage, passes);
    ResultTable table(questions.size());
    for (size_t i = 0; i < results.size(); ++i)
      table[i / subjects.size()].push_back(std::move(results[i]));
    return table;
  }

  void keep_items(std::string_view stage, const Subject& subject, const Question& question,
                  const PassResult& result) {
    if (!request_.keep_items) return;
    const ItemContext& context = question.context;
    for (const Item& item : context.items) {
      const Branch& branch = context.input.branches[item.branch];
      kept_items += json_line({{"stage", stage},
                               {"task", question.task},
                               {"scaling", subject.name},
                               {"context", serialise(context.window)},
                               {"document", context.document},
                               {"depth", item.depth},
                               {"right", result.branches.at(item.branch).right},
                               {"answer_begin", branch.at + branch.first_scored},
                               {"input_ids", context.tokens_of(item)}});
    }
  }

  // The untouched model on each of these tasks, as it is grouped now.
  void run_control(std::string_view stage, const std::vector<size_t>& tasks,
                   Cell TaskFindings::*cell) {
    std::vector<Question> questions;
    for (const size_t task : tasks) {
      found.tasks[task].*cell = {};
      add_questions(task, found.control_length, cell == &TaskFindings::without_fact, questions);
    }
    const ResultTable results = ask_all(stage, std::span(found.subjects).first(1), questions);
    for (size_t i = 0; i < questions.size(); ++i) {
      TaskFindings& task = *std::ranges::find(found.tasks, questions[i].task, &TaskFindings::name);
      (task.*cell).add(questions[i].context, results[i][0]);
    }
    for (size_t i = 0; i < questions.size(); ++i) {
      const TaskFindings& task =
          *std::ranges::find(found.tasks, questions[i].task, &TaskFindings::name);
      if (task.measurable() || task.items_per_context == 1)
        keep_items(stage, found.subjects[0], questions[i], results[i][0]);
    }
  }

  // Items that share a context are each other's distractors. So a task that fails its control tries
  // again with fewer, and the long contexts get as many as the control that counts.
  void run_controls() {
    std::vector<size_t> all(groupings_.size());
    std::iota(all.begin(), all.end(), 0);
    for (std::vector<size_t> open = all; !open.empty();) {
      for (const size_t task : open)
        found.tasks[task].items_per_context = groupings_[task].front().per_context;
      run_control("short_control", open, &TaskFindings::short_control);
      std::erase_if(open, [&](size_t task) {
        return found.tasks[task].measurable() || groupings_[task].size() == 1;
      });
      for (const size_t task : open) groupings_[task].erase(groupings_[task].begin());
    }
    run_control("without_fact", all, &TaskFindings::without_fact);
  }

  void run_matrix(const std::vector<Question>& questions) {
    const ResultTable results = ask_all("matrix", found.subjects, questions);
    for (size_t i = 0; i < questions.size(); ++i) {
      const auto& [task, length, context] = questions[i];
      std::vector<Scaling> timed;
      for (size_t j = 0; j < found.subjects.size(); ++j) {
        Subject& subject = found.subjects[j];
        subject.cells[task][length].add(context, results[i][j]);
        keep_items("matrix", subject, questions[i], results[i][j]);
        const Scaling scaling = subject.rule(context.length());
        if (&questions == &ruler_ || std::ranges::count(timed, scaling) > 0) continue;
        timed.push_back(scaling);
        found.pass_seconds[length].push_back(results[i][j].seconds);
      }
    }
  }

  std::vector<Sample> texts(int64_t length, bool profile) const {
    Random random(request_.seed, "acceptance text", profile ? 1 : 2);
    std::vector<Sample> samples;
    for (const Passage& window : text_.windows(length, request_.text_samples, random)) {
      Sample& sample =
          samples.emplace_back(make_sample({.length = length}, window, 0, tokenizer_, random));
      if (profile) sample.add_profile();
      sample.input.outputs.first_choices = !profile;
    }
    return samples;
  }

  static SampleList list(const std::vector<Sample>& samples) {
    SampleList pointers(samples.size());
    std::ranges::transform(samples, pointers.begin(), [](const Sample& sample) { return &sample; });
    return pointers;
  }

  void run_short_context() {
    const std::vector<Sample> samples = texts(window_, false);
    std::vector<Scaling> scalings;
    for (const Subject& subject : found.subjects) {
      scalings.push_back(subject.rule(window_));
      scalings.push_back(subject.rule(std::max(request_.lengths.back(), window_ + 1)));
    }
    const ResultTable results =
        scheduler_->run("short_context", scalings, inputs_of(list(samples)));
    const LossTable table = losses_of(results, list(samples));
    for (size_t row = 0; row < table.size(); ++row) {
      Tally agreement;
      for (size_t text = 0; text < samples.size(); ++text) {
        const std::vector<Token>& before = results[0][text].first_choices;
        const std::vector<Token>& after = results[row][text].first_choices;
        for (size_t i = 0; i < before.size(); ++i) agreement.add(before[i] == after[i]);
      }
      Subject& subject = found.subjects[row / 2];
      ShortContext& side = row % 2 == 0 ? subject.short_factors : subject.long_factors;
      side = {mean_of(table[row])[kText], agreement.accuracy()};
    }
  }

  void run_positions() {
    const std::vector<Sample> samples = texts(request_.lengths.back(), true);
    std::vector<Scaling> scalings(found.subjects.size());
    std::ranges::transform(found.subjects, scalings.begin(),
                           [&](const Subject& one) { return one.rule(request_.lengths.back()); });
    const ResultTable results =
        scheduler_->run("loss_by_position", scalings, inputs_of(list(samples)));
    for (size_t i = 0; i < scalings.size(); ++i) {
      found.subjects[i].loss_by_position = mean_profile(list(samples), results[i]);
    }
  }

  const ValidateRequest& request_;
  const Notify& notify_;
  int64_t window_;
  Tokenizer tokenizer_;
  ValidationText text_;
  ContextMaker maker_;
  std::vector<std::vector<Grouping>>
      groupings_;  // For each task, the one in use and those left to try.
  std::vector<Question> ruler_;
  Scheduler* scheduler_ = nullptr;
};

}  // namespace

Json run_validation(const Model& model, const ValidateRequest& request, const Observer& observer) {
  RunFolder folder(request.out);
  Validator validator(model, request, observer.notify);
  // A pass is known by its scaling and its tokens, so all other settings may change.
  const Json settings = {{"command", "validate"},
                         {"model_fingerprint", fingerprint(model)},
                         {"base", model.config.rope.rotary.base}};
  Job job(model, request, folder, settings, validator.limits, observer);
  observer.notify(fmt::format("At most {} tokens to run; a task that is not measurable is left out",
                              validator.total_tokens));
  try {
    validator.run(job.begin(validator.total_tokens));
  } catch (const Stopped&) {
    observer.notify("Stopping; the outputs hold the lengths that are done");
  }
  job.journal().sync();
  validator.found.device = kind_of(job.cluster().local());
  validator.found.workers = job.cluster().size();
  Json summary = summarise(validator.found, request, model);
  auto files = report_files(request.out, read_settings(request.out), summary);
  if (request.keep_items) write_private(request.out / kItemsFile, validator.kept_items);
  files.emplace_back(request.out / kSummaryFile, json_text(summary));
  write_together(files);
  job.end(validator.found.finished);
  return summary;
}

}  // namespace ropesearch
