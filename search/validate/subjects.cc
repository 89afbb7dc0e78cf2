#include "search/validate/subjects.h"

#include <nlohmann/json.hpp>

#include "search/engines/check.h"
#include "search/report/next_step.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

ShortPrompts short_prompts_in(const Engine* engine, std::string_view family) {
  if (engine == nullptr) return ShortPrompts::either;
  // YaRN's form has only one list.
  if (!engine->has_short_factors || engine->support(family).takes != Takes::vector)
    return ShortPrompts::long_factors;
  return engine->switches_by_batch ? ShortPrompts::either : ShortPrompts::short_factors;
}

}  // namespace

std::vector<Subject> subjects_of(const ValidateRequest& request, const ModelConfig& config,
                                 const Notify& notify) {
  const RopeConfig& rope = config.rope;
  const std::string_view family = config.family.model_type;
  std::vector<Subject> subjects = {
      {"model", {{rope.scaling, rope.max_positions, rope.window()}}, request.scalings.empty()}};
  for (const std::string& name : request.scalings) {
    NamedSpec spec = read_scaling(name, config, request.model_folder, notify);
    if (const auto known = std::ranges::find(subjects, name, &Subject::name);
        known != subjects.end()) {
      known->gated = true;
      continue;
    }
    Subject& subject = subjects.emplace_back(Subject{name, std::move(spec), true});
    subject.can_be_served =
        engine_for(subject, request)
            .can_serve(subject.spec.rule, family, rope.rotary,
                       subject.spec.claimed_length.value_or(request.lengths.back()));
  }
  for (Subject& subject : subjects)
    subject.short_prompts = short_prompts_in(request.engine, family);
  if (request.engine != nullptr)
    subjects[0].engine_faults = check_model(request.model_folder, *request.engine).findings.faults;
  return subjects;
}

const Engine& engine_for(const Subject& subject, const ValidateRequest& request) {
  if (request.engine != nullptr) return *request.engine;
  const std::optional<fs::path>& run = subject.spec.run;
  const Options searched = run ? search_options(*run, read_settings(*run)) : Options{};
  return find_engine(searched.contains("engine") ? searched.at("engine").front() : "transformers");
}

}  // namespace ropesearch
