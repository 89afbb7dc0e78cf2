#include "search/validate/remedy.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "search/run/folder.h"
#include "search/validate/subjects.h"

namespace ropesearch {
namespace {

// A search meets its limit on its own text, and other text may cost a little more.
constexpr double kLimitMargin = 0.8;

class Remedy {
 public:
  Remedy(const Subject& subject, const Validation& validation, const ValidateRequest& request)
      : subject_(subject),
        validation_(validation),
        request_(request),
        engine_(engine_for(subject, request)),
        is_model_(&subject == &validation.subjects.front()),
        is_export_(is_model_ && (!validation.baseline.empty() || request.endpoint)) {
    if (const auto& run = subject.spec.run) searched_ = search_options(*run, read_settings(*run));
  }

  NextStep when_ready(int64_t length, std::string_view family) const {
    if (request_.endpoint)
      return {fmt::format("Send it no more than {} tokens, with those that it generates.", length)};
    if (is_model_ && !is_export_)
      return search_anew("Next, search for factors that reach further:");
    Options options = only(request_.options, {"model revision"});
    options["engine"] = {std::string(engine_.name)};
    if (is_export_) {
      return {
          fmt::format("Next, check it for your engine, and serve no more than {} tokens:", length),
          command_of("check", options)};
    }
    std::string advice = "Next, export it for your engine:";
    // An engine that derives the attention factor from the length would run another one.
    if (!engine_.takes_attention_factor(family) && length < subject_.spec.claimed_length) {
      advice = fmt::format("Next, export it, and serve no more than {} tokens:", length);
    } else if (length != subject_.spec.claimed_length) {
      options["target-length"] = {std::to_string(length)};
    }
    if (needs_short_factors()) {
      options["switching"] = {};
      advice =
          "Only its short factors keep to the limit on short text. They need the switching "
          "form, in which no generation may cross the old window. " +
          advice;
    }
    if (!subject_.spec.run) options.merge(only(request_.options, {"original-length"}));
    const bool folds = subject_.spec.file && is_gains_file(*subject_.spec.file);
    if (folds) options.merge(only(request_.options, {"device dtype attention max-memory threads"}));
    options["out"] = {unused_path("long-model")};
    if (engine_.takes_gguf && folds) {
      options["engine"] = {"transformers"};
      advice = "Next, fold the gains in; that folder is then converted and exported for llama.cpp:";
    } else if (engine_.takes_gguf) {
      options["gguf"] = {"original.gguf"};
      options["out"] = {unused_path("long-model", ".gguf")};
      advice = "Next, convert the model to original.gguf, and export that:";
    }
    return {advice, command_of("export", options, subject_.name)};
  }

  NextStep against(Obstacle obstacle) const {
    switch (obstacle) {
      case Obstacle::retrieval:
        return against_retrieval();
      case Obstacle::too_few_items:
        return more_items();
      case Obstacle::not_measured:
        return other_tasks();
      case Obstacle::only_short_lengths:
        return longer_lengths();
      case Obstacle::short_loss:
        return against_short_loss();
      case Obstacle::prompt_refused:
        return again(
            fmt::format("Start the server with a context of at least {} tokens, on a model "
                        "that was exported for that, and ask again:",
                        request_.lengths.back()),
            {});
      case Obstacle::no_baseline:
        if (!validation_.baseline.empty()) return {"Judge short text with a local validation."};
        return {"Give --baseline the model that this one was made from."};
      case Obstacle::not_served:
        if (is_model_) return {"Export the original model again, for that engine."};
        return search_anew("Try a search for what the engine can run:",
                           {{"engine", {std::string(engine_.name)}}});
      case Obstacle::none:
      case Obstacle::broken:
        break;
    }
    return {"Check the scaling's numbers and the weights, or try --dtype fp32 in a new --out."};
  }

 private:
  bool needs_short_factors() const {
    return subject_.short_prompts == ShortPrompts::short_factors &&
           validation_.short_change(subject_.long_factors) >
               request_.max_short_loss.value_or(kUsualShortLoss);
  }

  NextStep again(const std::string& advice, Options changes) const {
    changes.insert(request_.options.begin(), request_.options.end());
    return {advice, command_of("validate", changes)};
  }

  NextStep more_items() const {
    constexpr int64_t kUsualItems = 20;
    const int64_t wanted = std::max(kUsualItems, 2 * request_.depths);
    if (request_.tasks.empty()) return {"Give --ruler more items."};
    if (request_.items.value_or(kUsualItems) >= wanted)
      return {"Give more --data: its contexts are too few."};
    return again("Try more items:", {{"samples", {std::to_string(wanted)}}});
  }

  NextStep other_tasks() const {
    if (request_.tasks.size() < all_tasks().size())
      return again("Try all tasks:", {{"tasks", {"all"}}});
    return {
        "Try an instruction-tuned model with --chat and --generate. Any other needs fine-tuning "
        "before it can retrieve."};
  }

  NextStep longer_lengths() const {
    std::vector<int64_t> lengths = request_.lengths;
    lengths.push_back(std::max(subject_.spec.claimed_length.value_or(0), validation_.window + 1));
    return again("Try the new window too:",
                 {{"lengths", {fmt::format("{}", fmt::join(lengths, ","))}}});
  }

  NextStep against_retrieval() const {
    if (request_.endpoint) {
      return {
          "To see whether the server or the scaling is at fault, validate the scaling with "
          "--generate into the same folder."};
    }
    if (is_export_) return {"Try a longer search of the original model, or fine-tune this one."};
    if (!subject_.spec.run) return search_anew("Try a search for factors that reach further:");
    const fs::path summary = *subject_.spec.run / kSummaryFile;
    if (subject_.spec.unfinished)
      return {"Try finishing the search:", command_of("search", searched_)};
    Options options = searched_;
    options.erase("max-passes");
    options["max-evals"] = {std::to_string(2 * read_json(summary).value("evaluations", 1))};
    return {"Try twice the search. If that does not help, fine-tune, or aim for a shorter window:",
            command_of("search", options)};
  }

  NextStep against_short_loss() const {
    const double limit = kLimitMargin * request_.max_short_loss.value_or(kUsualShortLoss);
    if (is_export_) {
      return {
          fmt::format("Try a search of the original model with --max-short-loss {:.3g}.", limit)};
    }
    return search_anew("Try a search under a limit on short text:",
                       {{"max-short-loss", {fmt::format("{:.3g}", limit)}}});
  }

  // Like the subject's own search, if it has one.
  NextStep search_anew(const std::string& advice, Options options = {}) const {
    options["out"] = {unused_path("run")};
    options.merge(shared_options(searched_));
    options.merge(
        only(searched_, {"target-length objective needles no-gains max-evals max-passes"}));
    if (searched_.contains("algorithm") && searched_.at("algorithm").front() != "auto") {
      options.erase("max-evals");
      options.erase("max-passes");
    }
    if (searched_.empty()) options.merge(shared_options(request_.options));
    const int64_t window = validation_.subjects.front().spec.supported_length;
    const int64_t longest = request_.lengths.back();
    options.emplace("target-length",
                    std::vector{std::to_string(longest > window ? longest : 2 * window)});
    return {advice, command_of("search", options)};
  }

  const Subject& subject_;
  const Validation& validation_;
  const ValidateRequest& request_;
  const Engine& engine_;
  bool is_model_;
  bool is_export_;
  Options searched_;  // Empty unless it is a run's.
};

}  // namespace

NextStep next_after(const Decision& decision, const Subject& subject, const Validation& validation,
                    const ValidateRequest& request, std::string_view family) {
  const Remedy remedy(subject, validation, request);
  return decision.outcome == Outcome::ready ? remedy.when_ready(decision.length, family)
                                            : remedy.against(decision.obstacle);
}

}  // namespace ropesearch
