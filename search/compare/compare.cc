#include "search/compare/compare.h"

#include <nlohmann/json.hpp>

#include "kernels/error.h"
#include "search/compare/summary.h"
#include "search/report/report.h"
#include "search/run/job.h"
#include "search/stages/chat_choice.h"
#include "search/validate/text.h"

namespace ropesearch {
namespace {

constexpr const char* kStage = "compare";
constexpr int64_t kCalibrations = 2;

std::vector<fs::path> runs_of(const Lineup& lineup, const CompareRequest& request) {
  std::vector<fs::path> runs = request.searched;
  for (const fs::path& run : runs) {
    if (!run_holding(run))
      throw InputError("--searched {}: expected a search's folder", run.string());
  }
  for (const Contender& one : lineup.contenders) {
    if (one.spec.run) runs.push_back(*one.spec.run);
  }
  return runs;
}

// The user's choice, or else the template if any search asked through it.
Chat chat_for(const Lineup& lineup, const CompareRequest& request, const Notify& notify) {
  std::optional<bool> searched;
  for (const fs::path& run : runs_of(lineup, request))
    searched = searched == true || recorded_chat(run) == true;
  return settle_chat(
      request.chat, request.use_template ? request.use_template : searched, request.model_folder,
      [&](const ChatFrame& frame) {
        return answers_better_in(frame, lineup.models.front().model, request);
      },
      notify);
}

// Losses over other tokens cannot be compared.
void check_same_tokens(const Lineup& lineup, const Document& document, const Tokenizer& tokenizer) {
  constexpr size_t kProbeTokens = 4096;
  const std::string probe = tokenizer.decode(
      std::span(document.tokens).first(std::min(document.tokens.size(), kProbeTokens)));
  for (size_t i = 1; i < lineup.models.size(); ++i) {
    if (Tokenizer(lineup.models[i].folder).encode(probe) == tokenizer.encode(probe)) continue;
    throw InputError("{} and {} have different tokenizers, so their losses cannot be compared",
                     lineup.models[0].folder.string(), lineup.models[i].folder.string());
  }
}

std::vector<std::string> notes_on(const Lineup& lineup, const CompareRequest& request) {
  std::vector<std::string> notes;
  for (const Contender& one : lineup.contenders) {
    if (one.spec.unfinished) notes.push_back(fmt::format("{}: {}.", one.name, kUnfinishedWarning));
    const std::optional<int64_t> claimed = one.spec.claimed_length;
    if (claimed > lineup.window && claimed < lineup.length)
      notes.push_back(
          fmt::format("{} is meant for at most {} tokens.", one.name, claimed.value_or(0)));
  }
  const auto hides_its_text = [&](const Contender& one) {
    return one.is_model_folder ? one.spec.claimed_length > lineup.window
                               : one.spec.file && !one.spec.run;
  };
  if (request.searched.empty() && std::ranges::any_of(lineup.contenders, hides_its_text)) {
    notes.emplace_back(
        "An export or a lone file does not say what its search read. Unless its run is compared "
        "too, name that with --searched.");
  }
  return notes;
}

// Samples as those of a search's verdict: with kinds of fact that no search plants.
class SampleMaker {
 public:
  SampleMaker(const Lineup& lineup, const CompareRequest& request, const ValidationText& text,
              const Tokenizer& tokenizer)
      : request_(request),
        tokenizer_(tokenizer),
        at_short_(recipe_for(lineup.window)),
        at_long_(recipe_for(lineup.length)) {
    at_long_.short_length = lineup.window;
    Random random(request.seed, kStage);
    windows_ = text.windows(lineup.length, request.samples, random);
    if (std::ssize(windows_) < kCalibrations) {
      throw InputError(
          "too little unseen text: it holds one sample of {} tokens, and an interval takes two; "
          "give more --data",
          lineup.length);
    }
  }

  int64_t count() const { return std::ssize(windows_); }
  PassLimits limits() const {
    return {at_long_.length, std::max(at_long_.needles.tokens, at_short_.needles.tokens),
            kQuestionPlaces};
  }

  std::vector<Sample> calibration() const { return make(at_short_, "calibration", kCalibrations); }

  std::vector<Sample> samples(const Calibration& calibration) const {
    SampleRecipe recipe = at_long_;
    std::vector<const FactKind*> kinds = calibration.retrieved_kinds();
    // The last kind's values are like those that a search plants.
    if (kinds.size() > 1) std::erase(kinds, &unseen_fact_kinds().back());
    if (kinds.empty()) recipe.needles.count = 0;
    if (!kinds.empty() && !request_.wording) recipe.needles.kinds = kinds;
    std::vector<Sample> samples = make(recipe, "samples", count());
    for (Sample& sample : samples) sample.add_profile();
    return samples;
  }

 private:
  SampleRecipe recipe_for(int64_t length) const {
    const Chat& chat = request_.chat;
    NeedleRecipe needles{request_.needles.value_or(default_needles(request_.wording)),
                         request_.wording};
    if (chat.frame) needles.after_question = chat.frame->after;
    for (const FactKind& kind : unseen_fact_kinds()) needles.kinds.push_back(&kind);
    const int64_t around =
        std::ssize(chat.opening(tokenizer_)) + std::ssize(tokenizer_.midway().encode(chat.suffix));
    return {.length = length,
            .needles = fit_needles(needles, length - around, tokenizer_),
            .chat = chat};
  }

  std::vector<Sample> make(const SampleRecipe& recipe, std::string_view purpose,
                           int64_t number) const {
    std::vector<Sample> made(number);
    for (int64_t index = 0; index < number; ++index) {
      Random random(request_.seed, purpose, index);
      made[index] = make_sample(recipe, windows_[index], index, tokenizer_, random);
    }
    return made;
  }

  const CompareRequest& request_;
  const Tokenizer& tokenizer_;
  SampleRecipe at_short_;
  SampleRecipe at_long_;
  std::vector<Passage> windows_;
};

InputList inputs_in(const std::vector<Sample>& samples) {
  InputList inputs;
  for (const Sample& sample : samples) inputs.push_back(&sample.input);
  return inputs;
}

// A pass is known by its scaling and its tokens, so all other settings may change.
Json settings_of(const LoadedModel& one) {
  return {{"command", "compare"}, {"model_fingerprint", one.fingerprint}};
}

// Runs each set of weights in turn. The first has the output folder, and the other ranks.
class Passes {
 public:
  Passes(const Lineup& lineup, const CompareRequest& request, const SampleMaker& maker,
         Measured& measured)
      : lineup_(lineup), request_(request), maker_(maker), measured_(measured) {
    measured.results.resize(lineup.contenders.size());
  }

  Json plan(RunFolder& folder, const Observer& observer) const {
    const LoadedModel& first = lineup_.models.front();
    const Job job(first.model, request_, folder, settings_of(first), maker_.limits(), observer);
    const int64_t passes = maker_.count() * std::ssize(lineup_.contenders);
    return {{"dry_run", true},
            {"length", lineup_.length},
            {"samples", maker_.count()},
            {"passes", passes},
            {"hours", static_cast<double>(passes) * job.pass_seconds() / 3600 /
                          static_cast<double>(job.cluster().size())}};
  }

  // False if it was stopped.
  bool run(RunFolder& folder, Observer observer) {
    if (!run_model(0, request_, folder, observer)) return false;
    observer.link = nullptr;
    for (size_t index = 1; index < lineup_.models.size(); ++index) {
      // A journal is tied to one model's weights.
      RunRequest own = request_;
      own.model_folder = lineup_.models[index].folder;
      own.out = request_.out / ("model-" + lineup_.models[index].fingerprint);
      own.options.clear();
      RunFolder inner(own.out);
      if (!run_model(index, own, inner, observer)) return false;
    }
    return true;
  }

 private:
  bool run_model(size_t index, const RunRequest& request, RunFolder& folder,
                 const Observer& observer) {
    const LoadedModel& one = lineup_.models[index];
    const std::vector<Contender>& all = lineup_.contenders;
    std::vector<Scaling> scalings;
    for (const Contender& contender : all) {
      if (contender.model == index) scalings.push_back(contender.spec.rule(lineup_.length));
    }
    Job job(one.model, request, folder, settings_of(one), maker_.limits(), observer);
    Scheduler& scheduler = job.begin(std::ssize(scalings) * maker_.count() *
                                     (lineup_.length + maker_.limits().branch_rows));
    const auto work = [&] {
      if (index == 0) make_samples(scheduler);
      ResultTable table = scheduler.run(kStage, scalings, inputs_in(measured_.samples));
      for (size_t i = 0, row = 0; i < all.size(); ++i) {
        if (all[i].model == index) measured_.results[i] = std::move(table[row++]);
      }
    };
    bool finished = true;
    try {
      // Several sets of weights are all scored on the present kind of device.
      job.watch([&] { lineup_.models.size() > 1 ? work() : scheduler.on_one_kind(work); });
    } catch (const Stopped&) {
      finished = false;
    }
    job.journal().sync();
    job.end(finished);
    return finished;
  }

  // What the first model does within its window decides the kinds of fact, and what they weigh.
  void make_samples(Scheduler& scheduler) {
    const std::vector<Sample> asked = maker_.calibration();
    const Scaling own = lineup_.models.front().model.config.rope.scaling(lineup_.window);
    const ResultTable table = scheduler.run("calibration", {&own, 1}, inputs_in(asked));
    const Calibration calibration = calibrate(std::array{&asked[0], &asked[1]}, table[0]);
    measured_.weights = mixed_weights(calibration);
    measured_.samples = maker_.samples(calibration);
  }

  const Lineup& lineup_;
  const CompareRequest& request_;
  const SampleMaker& maker_;
  Measured& measured_;
};

}  // namespace

Json run_comparison(CompareRequest request, const Observer& observer) {
  const Notify& notify = observer.notify;
  RunFolder folder(request.out);
  folder.check({{"command", "compare"}});
  const Lineup lineup = line_up(request, notify);
  folder.check(settings_of(lineup.models.front()));
  request.model_folder = lineup.models.front().folder;
  if (request.use_template != false) request.data.model_folder = request.model_folder;
  request.chat = chat_for(lineup, request, notify);
  const Tokenizer tokenizer(request.model_folder);
  const ValidationText text(request, runs_of(lineup, request), lineup.length, tokenizer, notify);
  check_same_tokens(lineup, text.documents().front(), tokenizer);
  for (const LoadedModel& one : lineup.models) check_vocabulary(text.documents(), one.model);
  const SampleMaker maker(lineup, request, text, tokenizer);
  notify(fmt::format("Comparing {} scalings on {} samples of {} tokens", lineup.contenders.size(),
                     maker.count(), lineup.length));

  Measured measured{.notes = notes_on(lineup, request), .searched_tokens = text.searched_tokens()};
  Passes passes(lineup, request, maker, measured);
  if (request.dry_run) return passes.plan(folder, observer);
  if (!passes.run(folder, observer)) measured.results.clear();
  if (!measured.results.empty() && measured.samples.front().kinds.empty())
    measured.notes.emplace_back(
        "The model retrieves no fact even inside its own window, so only text is scored.");
  Json summary = summarise(lineup, measured, request);
  auto files = report_files(request.out, read_settings(request.out), summary);
  files.emplace_back(request.out / kSummaryFile, json_text(summary));
  write_together(files);
  return summary;
}

}  // namespace ropesearch
