// Makes a validation's items, and runs its passes.
#pragma once

#include "search/validate/baseline.h"
#include "search/validate/contexts.h"
#include "search/validate/findings.h"

namespace ropesearch {

// The arguments must outlive it, and it must outlive its copies.
class Validator {
 public:
  // Throws InputError.
  Validator(const RopeConfig& rope, std::vector<Subject> subjects, const Baseline& baseline,
            const ValidateRequest& request, const Notify& notify);

  const std::vector<Document>& documents() const { return text_->documents(); }

  // In this order, each with the reader of that model. They throw Stopped.
  void run_baseline(Reader& reader);
  void run_subjects(Reader& reader);

  Validation found;
  PassLimits limits;
  // Upper bounds.
  int64_t baseline_tokens = 0;
  int64_t subject_tokens = 0;
  int64_t requests = 0;        // That a server would get,
  int64_t request_tokens = 0;  // and their tokens, if it caches no prefix.
  // As JSON Lines.
  std::string kept_items;
  std::string outputs;

 private:
  // A context that is ready to be run.
  struct Question {
    size_t task = 0;
    int64_t length = 0;  // Its column.
    int64_t number = 0;  // Of its context.
    ItemContext context;
  };

  void add_task(const Task& task);
  void add_own(const std::string& kind, const fs::path& path);
  void add_questions(size_t task, int64_t length, bool without_facts,
                     std::vector<Question>& to) const;
  // For each question, its result under each rule.
  std::vector<std::vector<ContextAnswers>> ask_all(std::string_view stage,
                                                   std::span<const ScalingRule> rules,
                                                   std::span<const Question> questions);
  void keep_items(std::string_view stage, std::string_view scaling, const Question& question,
                  std::span<const Answer> answers);
  void run_control(std::string_view stage, const std::vector<Question>& questions,
                   Cell TaskFindings::*cell);
  void run_controls();
  Scaling long_factors(const Subject& subject) const;
  std::array<ScalingRule, 2> as_served(const Subject& subject) const;
  void run_matrix(const std::vector<Question>& questions);
  std::vector<Sample> texts(int64_t length, bool profile) const;
  void run_short_context();
  void run_positions();

  const Baseline& baseline_;
  const ValidateRequest& request_;
  const Notify& notify_;
  int64_t own_window_;  // The model's, past which its factors may switch.
  Tokenizer tokenizer_;
  std::shared_ptr<const ValidationText> text_;
  ContextMaker maker_;
  // For each task, the one in use and those left to try.
  std::vector<std::vector<Grouping>> groupings_;
  std::vector<Question> own_;
  std::vector<PassResult> baseline_on_texts_;
  Reader* reader_ = nullptr;
};

}  // namespace ropesearch
