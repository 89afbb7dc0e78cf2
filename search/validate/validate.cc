#include "search/validate/validate.h"

#include <bit>
#include <deque>
#include <nlohmann/json.hpp>

#include "eval/acceptance/items.h"
#include "eval/model/fingerprint.h"
#include "eval/rope/spec.h"
#include "eval/tasks/objective.h"
#include "kernels/error.h"
#include "search/report/report.h"
#include "search/run/job.h"
#include "search/stages/samples.h"
#include "search/validate/findings.h"

namespace ropesearch {
namespace {

constexpr int64_t kUsualControlLength = 512;
constexpr int64_t kTokensForAKey = 64;

struct Question {
  std::string task;
  int64_t length = 0;  // Its column.
  double depth = NAN;
  Item item;
};

class Validator {
 public:
  Validator(const Model& model, const ValidateRequest& request, const Notify& notify)
      : request_(request),
        window_(model.config.rope.rotary.original_length),
        tokenizer_(request.model_folder) {
    const RopeConfig& rope = model.config.rope;
    found.control_length = request.control_length.value_or(std::min(window_, kUsualControlLength));
    if (found.control_length > window_) {
      throw InputError("--control-length {} is past the model's window of {}", found.control_length,
                       window_);
    }
    found.subjects.push_back({"model", rope.scaling, claimed_length("model", rope)});
    for (const std::string& spec : request.scalings) {
      if (std::ranges::count(found.subjects, spec, &Subject::name) > 0) continue;
      found.subjects.push_back({spec, parse_scaling(spec, rope), claimed_length(spec, rope)});
    }
    longest = std::max(request.lengths.back(), window_);
    documents_ = read_corpus(request.data, need_of_job(longest, request.max_data_tokens),
                             tokenizer_, notify);
    check_vocabulary(documents_, model);
    for (const Task* task : request.tasks) found.tasks.push_back({std::string(task->name)});
    for (const fs::path& path : request.ruler) add_ruler(path);
    longest += kLongerDecoy;
  }

  // An upper bound.
  int64_t total_tokens() const {
    int64_t samples = 0;
    for (const Task* task : request_.tasks)
      samples += request_.items * (1 + std::ssize(draft(*task, 0).decoys));
    int64_t each = request_.text_samples * (2 * window_ + request_.lengths.back());
    for (const int64_t length : request_.lengths) each += samples * length;
    for (const Question& question : ruler_) each += question.item.sample.length();
    return 2 * samples * found.control_length + std::ssize(found.subjects) * each;
  }

  // Throws Stopped.
  void run(Scheduler& scheduler) {
    scheduler_ = &scheduler;
    run_controls();
    run_short_context();
    for (const int64_t length : request_.lengths) {
      std::vector<Question> questions;
      for (size_t i = 0; i < request_.tasks.size(); ++i) {
        if (found.tasks[i].measurable())
          add_questions(*request_.tasks[i], length, false, questions);
      }
      run_matrix(questions);
    }
    run_matrix(ruler_);
    run_positions();
    found.finished = true;
  }

  Validation found;
  int64_t longest = 0;
  std::string kept_items;

 private:
  // A wrong answer may take a few tokens more than the right one.
  static constexpr int64_t kLongerDecoy = 16;

  // RULER names every file validation.jsonl, in a folder named for the task.
  void add_ruler(const fs::path& path) {
    const fs::path whole = fs::absolute(path).lexically_normal();
    std::string name =
        "ruler:" +
        (path.stem() == "validation" ? whole.parent_path().filename() : path.stem()).string();
    if (std::ranges::count(found.tasks, name, &TaskFindings::name) == 0)
      found.tasks.push_back({name, false});
    for (Item& item : read_ruler(path, request_.chat, tokenizer_)) {
      const int64_t length = item.sample.length();
      longest = std::max(longest, length);
      ruler_.push_back(
          {name, static_cast<int64_t>(std::bit_ceil<uint64_t>(length)), NAN, std::move(item)});
    }
  }

  double depth(int64_t index) const {
    if (request_.depths == 1) return 0.5;
    return static_cast<double>(index % request_.depths) / static_cast<double>(request_.depths - 1);
  }

  Draft draft(const Task& task, int64_t index) const {
    Random random(request_.seed, task.name, index);
    const int64_t keys = std::clamp<int64_t>(found.control_length / kTokensForAKey, 4, 16);
    // A task's variants take turns at each depth.
    const int64_t turn = index / request_.depths + index % request_.depths;
    return task.draft({turn, depth(index), keys, request_.wording}, random);
  }

  // Adds nothing unless every item fits.
  void add_questions(const Task& task, int64_t length, bool without_fact,
                     std::vector<Question>& to) const {
    std::vector<Question> questions;
    for (int64_t index = 0; index < request_.items; ++index) {
      Random random(request_.seed, std::string(task.name) + " layout", index);
      const std::span<const Token> book = random.pick(documents_).tokens;
      const int64_t start = random.between(0, std::max<int64_t>(std::ssize(book) - length, 0));
      auto item = lay_out(draft(task, index), {length, depth(index), without_fact, request_.chat},
                          book.subspan(start), tokenizer_, random);
      if (!item) return;
      if (without_fact) item->decoys.clear();
      questions.push_back({std::string(task.name), length, depth(index), std::move(*item)});
    }
    std::ranges::move(questions, std::back_inserter(to));
  }

  static Scaling scaling_for(const Subject& subject, const Question& question) {
    return subject.rule(question.item.sample.length());
  }

  void score(std::string_view stage, std::span<const Subject> subjects,
             const std::vector<Question>& questions) {
    std::deque<Scaling> scalings;
    std::vector<PassView> passes;
    for (const Question& question : questions) {
      for (const Subject& subject : subjects) {
        const Scaling* scaling = &scalings.emplace_back(scaling_for(subject, question));
        passes.push_back({scaling, &question.item.sample.input});
        for (const Sample& decoy : question.item.decoys) passes.push_back({scaling, &decoy.input});
      }
    }
    scheduler_->run(stage, passes);
  }

  // Of a pass that has been scored.
  PassResult result(std::string_view stage, const Scaling& scaling, const Sample& sample) {
    return scheduler_->run(stage, {&scaling, 1}, {&sample.input})[0][0];
  }

  void mark(const Subject& subject, const Question& question, std::string_view stage, Cell& cell) {
    const Scaling scaling = scaling_for(subject, question);
    const auto loss = [&](const Sample& sample) {
      return result(stage, scaling, sample).sums.at(kNeedle);
    };
    const Item& item = question.item;
    const bool right = std::isfinite(loss(item.sample)) &&
                       item.matches(result(stage, scaling, item.sample).first_choices);
    cell.tally.add(right);
    if (!std::isnan(question.depth)) cell.by_depth[question.depth].add(right);
    cell.answer_loss += loss(item.sample);
    double best_decoy = INFINITY;
    for (const Sample& decoy : item.decoys) best_decoy = std::min(best_decoy, loss(decoy));
    if (!item.decoys.empty()) cell.margins.push_back(best_decoy - loss(item.sample));
    if (!request_.keep_items) return;
    const Json line = {{"stage", stage},
                       {"task", question.task},
                       {"scaling", subject.name},
                       {"depth", question.depth},
                       {"right", right},
                       {"answer_begin", item.sample.input.sums[kNeedle].front()},
                       {"input_ids", item.sample.input.context.tokens}};
    kept_items += json_line(line);
  }

  void run_controls() {
    for (const bool without_fact : {false, true}) {
      const std::string_view stage = without_fact ? "without_fact" : "short_control";
      std::vector<Question> questions;
      for (const Task* task : request_.tasks)
        add_questions(*task, found.control_length, without_fact, questions);
      score(stage, std::span(found.subjects).first(1), questions);
      for (const Question& question : questions) {
        TaskFindings& task = *std::ranges::find(found.tasks, question.task, &TaskFindings::name);
        mark(found.subjects[0], question, stage,
             without_fact ? task.without_fact : task.short_control);
      }
    }
  }

  void run_matrix(const std::vector<Question>& questions) {
    score("matrix", found.subjects, questions);
    for (const Question& question : questions) {
      std::vector<Scaling> timed;
      for (Subject& subject : found.subjects) {
        mark(subject, question, "matrix", subject.cells[question.task][question.length]);
        const Scaling scaling = scaling_for(subject, question);
        if (std::isnan(question.depth) || std::ranges::count(timed, scaling) > 0) continue;
        timed.push_back(scaling);
        found.pass_seconds[question.length].push_back(
            result("matrix", scaling, question.item.sample).seconds);
      }
    }
  }

  std::vector<Sample> texts(int64_t length, bool profile) const {
    std::vector<Passage> passages(documents_.size());
    std::ranges::transform(documents_, passages.begin(), [](const Document& one) {
      return Passage{one.name, one.tokens};
    });
    Random random(request_.seed, "acceptance text", profile ? 1 : 2);
    const Windows windows(passages, length, &random);
    std::vector<Sample> samples(std::min(request_.text_samples, windows.size()));
    for (int64_t i = 0; i < std::ssize(samples); ++i) {
      samples[i] = make_sample({.length = length}, windows.at(i, random), i, tokenizer_, random);
      if (profile) samples[i].add_profile();
      samples[i].input.outputs.first_choices = !profile;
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
  int64_t window_;
  Tokenizer tokenizer_;
  std::vector<Document> documents_;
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
  Job job(model, request, folder, settings, {validator.longest}, INT32_MAX, observer);
  observer.notify(fmt::format("At most {} tokens to run; a task that is not measurable is left out",
                              validator.total_tokens()));
  try {
    validator.run(job.begin(validator.total_tokens()));
  } catch (const Stopped&) {
    observer.notify("Stopping; the outputs hold the lengths that are done");
  }
  job.journal().sync();
  validator.found.device = kind_of(job.cluster().local());
  validator.found.workers = job.cluster().size();
  Json summary = summarise(validator.found, request, model);
  auto files = report_files(request.out, read_settings(request.out), summary);
  if (request.keep_items)
    files.emplace_back(request.out / kItemsFile, std::move(validator.kept_items));
  files.emplace_back(request.out / kSummaryFile, json_text(summary));
  write_together(files);
  job.end(validator.found.finished);
  return summary;
}

}  // namespace ropesearch
