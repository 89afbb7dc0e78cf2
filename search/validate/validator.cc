#include "search/validate/validator.h"

#include <bit>
#include <deque>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "eval/acceptance/own_items.h"
#include "eval/io/hash.h"
#include "kernels/error.h"
#include "search/stages/samples.h"

namespace ropesearch {
namespace {

constexpr int64_t kUsualControlLength = 512;

int64_t control_length_of(const ValidateRequest& request, int64_t window) {
  const int64_t length = request.control_length.value_or(std::min(window, kUsualControlLength));
  if (length > window)
    throw InputError("--control-length {} is past the model's window of {}", length, window);
  return length;
}

SampleList list(const std::vector<Sample>& samples) {
  SampleList pointers(samples.size());
  std::ranges::transform(samples, pointers.begin(), [](const Sample& sample) { return &sample; });
  return pointers;
}

}  // namespace

Validator::Validator(const RopeConfig& rope, std::vector<Subject> subjects,
                     const Baseline& baseline, const ValidateRequest& request, const Notify& notify)
    : found{.baseline = baseline.name,
            .no_baseline = baseline.why_not,
            .window = baseline.window,
            .control_length = control_length_of(request, baseline.window),
            .subjects = std::move(subjects)},
      limits{std::max(request.lengths.back(), baseline.window)},
      baseline_(baseline),
      request_(request),
      notify_(notify),
      own_window_(rope.rotary.original_length),
      tokenizer_(request.model_folder),
      text_(std::make_shared<ValidationText>(request, tested_paths(request), limits.length,
                                             tokenizer_, notify)),
      maker_(request, found.control_length, *text_, tokenizer_) {
  found.searched_tokens = text_->searched_tokens();
  baseline_tokens = request.text_samples * found.window;
  subject_tokens = std::ssize(found.subjects) * request.text_samples *
                   (2 * found.window + request.lengths.back());
  for (const Task* task : request.tasks) add_task(*task);
  for (const fs::path& path : request.ruler) add_own("ruler", path);
  for (const fs::path& path : request.questions) add_own("questions", path);
}

void Validator::run_baseline(Reader& reader) {
  reader_ = &reader;
  run_controls();
  const std::vector<Sample> samples = texts(found.window, false);
  const ResultTable results =
      reader.score("short_context", std::array{baseline_.rule(found.window)}, samples);
  if (results.empty()) return;
  found.short_loss = mean_of(losses_of(results, list(samples))[0])[kText];
  baseline_on_texts_ = results[0];
}

void Validator::run_subjects(Reader& reader) {
  reader_ = &reader;
  run_short_context();
  for (const int64_t length : request_.lengths) {
    std::vector<Question> questions;
    for (size_t task = 0; task < groupings_.size(); ++task) {
      if (found.tasks[task].measurable()) add_questions(task, length, false, questions);
    }
    run_matrix(questions);
  }
  run_matrix(own_);
  if (!request_.endpoint) run_positions();
  found.finished = true;
}

void Validator::add_task(const Task& task) {
  found.tasks.push_back({std::string(task.name)});
  int64_t most_control = 0;
  int64_t most_matrix = 0;
  for (const Grouping& grouping : groupings_.emplace_back(maker_.groupings(task))) {
    const int64_t branches = maker_.cover(grouping, limits);
    int64_t matrix = 0;
    for (const int64_t length : request_.lengths)
      matrix += (length <= own_window_ ? 2 : 1) * std::ssize(found.subjects) * (length + branches);
    const int64_t control = grouping.contexts() * (found.control_length + branches);
    baseline_tokens += control;
    requests += grouping.items;
    request_tokens += grouping.items * found.control_length;
    most_control = std::max(most_control, control);
    most_matrix = std::max(most_matrix, grouping.contexts() * matrix);
  }
  baseline_tokens += most_control;
  subject_tokens += most_matrix;
  const int64_t items = groupings_.back().front().items;
  requests += items * (1 + std::ssize(request_.lengths));
  request_tokens +=
      items * std::reduce(request_.lengths.begin(), request_.lengths.end(), found.control_length);
}

void Validator::add_own(const std::string& kind, const fs::path& path) {
  const std::string name = kind + ":" + own_task_name(path);
  const size_t task =
      std::ranges::find(found.tasks, name, &TaskFindings::name) - found.tasks.begin();
  if (task == found.tasks.size()) found.tasks.push_back({name, true});
  for (ItemContext& context : read_own_items(path, request_.asking, tokenizer_)) {
    limits.cover(context.input);
    const int64_t tokens = context.input.tokens();
    if (context.length() <= found.window) baseline_tokens += tokens;
    subject_tokens +=
        (context.length() <= own_window_ ? 2 : 1) * std::ssize(found.subjects) * tokens;
    const int64_t asked = std::ssize(context.items) * (context.length() <= found.window ? 2 : 1);
    requests += asked;
    request_tokens += asked * context.length();
    const auto column = static_cast<int64_t>(std::bit_ceil<uint64_t>(context.length()));
    own_.push_back({task, column, std::ssize(own_), std::move(context)});
  }
}

void Validator::add_questions(size_t task, int64_t length, bool without_facts,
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
  for (ItemContext& context : contexts) {
    const int64_t number = context.window.value_or(0);
    to.push_back({task, length, number, std::move(context)});
  }
}

std::vector<std::vector<ContextAnswers>> Validator::ask_all(std::string_view stage,
                                                            std::span<const ScalingRule> rules,
                                                            std::span<const Question> questions) {
  std::deque<Scaling> scalings;
  std::vector<ContextPass> passes;
  for (const Question& question : questions) {
    for (const ScalingRule& rule : rules)
      passes.push_back(
          {&scalings.emplace_back(rule(question.context.length())), &question.context});
  }
  std::vector<ContextAnswers> answers = reader_->ask(stage, passes);
  std::vector<std::vector<ContextAnswers>> table(questions.size());
  for (size_t i = 0; i < answers.size(); ++i)
    table[i / rules.size()].push_back(std::move(answers[i]));
  return table;
}

void Validator::keep_items(std::string_view stage, std::string_view scaling,
                           const Question& question, std::span<const Answer> answers) {
  const ItemContext& context = question.context;
  for (size_t i = 0; i < answers.size(); ++i) {
    const Item& item = context.items[i];
    const Answer& answer = answers[i];
    const Json line = {{"stage", stage},
                       {"task", found.tasks[question.task].name},
                       {"scaling", scaling},
                       {"length", question.length},
                       {"context", question.number},
                       {"document", context.document},
                       {"depth", item.depth},
                       {"right", answer.score == 1}};
    const auto with = [&](const Json& more) {
      Json whole = line;
      whole.update(more);
      return json_line(whole);
    };
    if (item.prompt) {
      outputs += with({{"score", answer.score},
                       {"prompt", to_hex(hash_of(item.question, hash_of(context.text)))},
                       {"expected", item.parts},
                       {"output", answer.output},
                       {"trouble", answer.trouble.empty() ? Json() : Json(answer.trouble)}});
    }
    if (!request_.keep_items) continue;
    const int64_t index = item.prompt.value_or(answer.branch);
    const Branch& branch = context.input.branches[index];
    const int64_t begin = item.prompt ? std::ssize(branch.tokens) : branch.first_scored;
    kept_items +=
        with({{"answer_begin", branch.at + begin}, {"input_ids", context.tokens_of(index)}});
  }
}

void Validator::run_control(std::string_view stage, const std::vector<Question>& questions,
                            Cell TaskFindings::*cell) {
  const auto answers = ask_all(stage, {&baseline_.rule, 1}, questions);
  for (const Question& question : questions) found.tasks[question.task].*cell = {};
  for (size_t i = 0; i < questions.size(); ++i)
    (found.tasks[questions[i].task].*cell).add(questions[i].context, answers[i][0].items);
  for (size_t i = 0; i < questions.size(); ++i) {
    const size_t task = questions[i].task;
    if (found.tasks[task].measurable() || groupings_[task].size() == 1) {
      keep_items(stage, baseline_.name.empty() ? "model" : "baseline", questions[i],
                 answers[i][0].items);
    }
  }
}

// Items that share a context are each other's distractors. So a task that fails its control tries
// again with fewer, and the long contexts get as many as the control that counts.
void Validator::run_controls() {
  const auto questions_of = [&](const std::vector<size_t>& tasks, bool without_facts) {
    std::vector<Question> questions;
    for (const size_t task : tasks)
      add_questions(task, found.control_length, without_facts, questions);
    return questions;
  };
  std::vector<size_t> all(groupings_.size());
  std::iota(all.begin(), all.end(), 0);
  for (std::vector<size_t> open = all; !open.empty();) {
    for (const size_t task : open)
      found.tasks[task].items_per_context = groupings_[task].front().per_context;
    run_control("short_control", questions_of(open, false), &TaskFindings::short_control);
    std::erase_if(open, [&](size_t task) {
      return found.tasks[task].measurable() || groupings_[task].size() == 1;
    });
    for (const size_t task : open) groupings_[task].erase(groupings_[task].begin());
  }
  run_control("without_fact", questions_of(all, true), &TaskFindings::without_fact);
  std::vector<Question> own;
  std::ranges::copy_if(own_, std::back_inserter(own),
                       [&](const Question& one) { return one.context.length() <= found.window; });
  run_control("short_control", own, &TaskFindings::short_control);
}

// Those that an engine takes once it is set up for the whole window.
Scaling Validator::long_factors(const Subject& subject) const {
  const int64_t longest = std::max(request_.lengths.back(), found.window + 1);
  return subject.spec.rule(std::max(longest, subject.spec.claimed_length.value_or(0)));
}

// The two are the same unless a short prompt may get either list.
std::array<ScalingRule, 2> Validator::as_served(const Subject& subject) const {
  const ScalingRule& switching = subject.spec.rule;
  const ScalingRule fixed = [&, always = long_factors(subject)](int64_t length) {
    return length <= own_window_ ? always : switching(length);
  };
  return {subject.short_prompts == ShortPrompts::long_factors ? fixed : switching,
          subject.short_prompts == ShortPrompts::short_factors ? switching : fixed};
}

void Validator::run_matrix(const std::vector<Question>& questions) {
  std::vector<ScalingRule> rules;
  for (const Subject& subject : found.subjects)
    std::ranges::copy(as_served(subject), std::back_inserter(rules));
  const auto results = ask_all("matrix", rules, questions);
  // By task, column and rule.
  std::map<std::tuple<size_t, int64_t, size_t>, Cell> cells;
  for (size_t i = 0; i < questions.size(); ++i) {
    for (size_t rule = 0; rule < rules.size(); ++rule) {
      cells[{questions[i].task, questions[i].length, rule}].add(questions[i].context,
                                                                results[i][rule].items);
    }
  }
  for (size_t i = 0; i < questions.size(); ++i) {
    const auto& [task, length, number, context] = questions[i];
    std::vector<Scaling> timed;
    for (size_t j = 0; j < found.subjects.size(); ++j) {
      const bool second_is_worse =
          cells[{task, length, 2 * j + 1}].tally.right < cells[{task, length, 2 * j}].tally.right;
      const size_t rule = 2 * j + (second_is_worse ? 1 : 0);
      Subject& subject = found.subjects[j];
      subject.cells[found.tasks[task].name].try_emplace(length, cells[{task, length, rule}]);
      keep_items("matrix", subject.name, questions[i], results[i][rule].items);
      const Scaling scaling = rules[rule](context.length());
      if (found.tasks[task].is_own || std::isnan(results[i][rule].seconds) ||
          std::ranges::count(timed, scaling) > 0)
        continue;
      timed.push_back(scaling);
      found.pass_seconds[length].push_back(results[i][rule].seconds);
    }
  }
}

std::vector<Sample> Validator::texts(int64_t length, bool profile) const {
  Random random(request_.seed, "acceptance text", profile ? 1 : 2);
  // A server must have room to generate a token.
  if (!profile && (request_.endpoint || baseline_.endpoint)) --length;
  std::vector<Sample> samples;
  for (const Passage& window : text_->windows(length, request_.text_samples, random)) {
    Sample& sample =
        samples.emplace_back(make_sample({.length = length}, window, 0, tokenizer_, random));
    if (profile) sample.add_profile();
    sample.input.outputs.first_choices = !profile;
  }
  return samples;
}

void Validator::run_short_context() {
  if (baseline_on_texts_.empty()) return;
  const std::vector<Sample> samples = texts(found.window, false);
  std::vector<Scaling> scalings;
  for (const Subject& subject : found.subjects) {
    scalings.push_back(subject.spec.rule(found.window));
    scalings.push_back(long_factors(subject));
  }
  const ResultTable results = reader_->score("short_context", scalings, samples);
  found.scored_text = !results.empty();
  const LossTable table = losses_of(results, list(samples));
  for (size_t row = 0; row < table.size(); ++row) {
    Tally agreement;
    for (size_t text = 0; text < samples.size(); ++text) {
      const std::vector<Token>& before = baseline_on_texts_[text].first_choices;
      const std::vector<Token>& after = results[row][text].first_choices;
      for (size_t i = 0; i < std::min(before.size(), after.size()); ++i)
        agreement.add(before[i] == after[i]);
    }
    Subject& subject = found.subjects[row / 2];
    ShortContext& side = row % 2 == 0 ? subject.short_factors : subject.long_factors;
    side = {mean_of(table[row])[kText], agreement.accuracy()};
  }
}

void Validator::run_positions() {
  const std::vector<Sample> samples = texts(request_.lengths.back(), true);
  std::vector<Scaling> scalings(found.subjects.size());
  std::ranges::transform(found.subjects, scalings.begin(), [&](const Subject& one) {
    return one.spec.rule(request_.lengths.back());
  });
  const ResultTable results = reader_->score("loss_by_position", scalings, samples);
  for (size_t i = 0; i < scalings.size(); ++i) {
    found.subjects[i].loss_by_position = mean_profile(list(samples), results[i]);
  }
}

}  // namespace ropesearch
