#include "search/stages/evolve.h"

#include <fmt/format.h>

#include <algorithm>

#include "search/space/curve.h"

namespace ropesearch {
namespace {

constexpr const char* kStage = "search";
// On the divergence past what the limit allows.
constexpr double kPenalty = 8;

}  // namespace

Trial best_closed_form(const Stages& stages, const PartWeights& weights, Batches& batches) {
  constexpr const char* kRivals = "closed_forms";
  const Extension& extension = stages.extension;
  std::vector<Trial> forms;
  for (const auto& [name, form] : closed_forms(extension)) {
    Scaling fitted = extension.candidate(form);
    const bool intact = fitted == compose(extension.folded, form);
    forms.push_back({intact ? name : name + ", fitted to the engine", std::move(fitted)});
  }
  const bool kept = keeps_contexts(stages.method);
  if (kept) {
    batches.read(kStage, starting_curve(extension), {&kForGenerations, 1});
    forms = race(
        forms, {{std::ssize(forms), kCandidateBatches}},
        [&](auto scalings, int64_t count) { return batches.estimate(kRivals, scalings, count); });
    forms.resize(std::min(std::ssize(forms), kCheckedRivals));
  }
  // Either way, a later stage asks for the same passes.
  const Round round{std::ssize(forms), kept ? 1 : stages.settings.samples};
  Trial best = race(forms, {round},
                    mean_losses(stages.scheduler, kRivals, stages.samples,
                                kept ? Pool::race : Pool::search, weights))
                   .front();
  if (std::isnan(best.loss))
    throw std::runtime_error(fmt::format("no closed form's loss is a number; {}", kNanAdvice));
  return best;
}

Evolution::Evolution(const Stages& stages, Batches& batches, Result& result)
    : stages_(stages), batches_(batches), result_(result) {
  const Settings& settings = stages.settings;
  const auto make = stages.extension.held ? make_readjustment : settings.algorithm->make;
  algorithm_ = make(stages.extension, settings.samples, settings.seed);
}

bool Evolution::advance(ShortLimit* limit) {
  Journal& journal = stages_.journal;
  const int64_t first = std::ssize(result_.candidates);
  const auto recorded = [&](int64_t candidate) {
    return stages_.takes_all_recorded ? journal.proposal(candidate) : nullptr;
  };
  if (first >= stages_.evaluations && recorded(first) == nullptr) return false;
  const Generation generation = algorithm_->ask();
  const Exam exam = prepare(generation, limit);
  std::vector<Scaling> scalings;
  for (const int64_t earlier : generation.carried)
    scalings.push_back(result_.candidates[earlier].scaling);
  int64_t next = first;
  for (const Scaling& multiplier : generation.candidates) {
    if (next >= stages_.evaluations &&
        (recorded(next) == nullptr || !stages_.scheduler.holds(*recorded(next), exam.inputs())))
      break;
    scalings.push_back(journal.settle(next++, stages_.extension.candidate(multiplier)));
  }
  const Affinity holders = exam.batches.empty() ? Affinity{} : kForGenerations;
  try {
    tell(generation, scalings, exam,
         stages_.scheduler.run(kStage, scalings, exam.inputs(), holders));
  } catch (const Stopped& stopped) {
    tell(generation, scalings, exam, stopped.done);
    throw;
  }
  ++generation_;
  return next == first + std::ssize(generation.candidates);
}

std::vector<Trial> Evolution::finalists() const {
  std::vector<Trial> trials;
  for (const Finalist& finalist : algorithm_->finalists()) {
    const Candidate& candidate = result_.candidates[finalist.candidate];
    trials.push_back({finalist.name, candidate.scaling, candidate.loss, candidate.samples});
  }
  return trials;
}

InputList Evolution::Exam::inputs() const {
  InputList all = inputs_of(samples);
  for (const PassInput& batch : batches) all.push_back(&batch);
  for (const ShortBatch& text : texts) all.push_back(&text.input);
  return all;
}

Evolution::Exam Evolution::prepare(const Generation& generation, ShortLimit* limit) {
  const int64_t count = stages_.settings.samples;
  Exam exam;
  const std::vector<Trial> best = finalists();
  const Scaling under = best.empty() ? starting_curve(stages_.extension) : best[0].scaling;
  const bool kept = keeps_contexts(stages_.method);
  if (!kept) {
    const Pool pool = stages_.extension.held ? Pool::short_search : Pool::search;
    exam.samples = stages_.samples.get(pool, generation.first_sample, count);
  } else if (generation_ % stages_.generations_on_context() == 0) {
    if (generation_ > 0) batches_.read(kStage, under, {&kForGenerations, 1});
    if (limit != nullptr) limit->texts().read(kStage, under, {&kForGenerations, 1});
  }
  for (int64_t i = 0; limit != nullptr && i < count; ++i) {
    for (int64_t batch = 0; kept && batch < kCandidateBatches; ++batch)
      exam.batches.push_back(batches_.next());
    if (!kept) limit->texts().read(kStage, under, {&kForGenerations, 1});
    exam.texts.push_back(limit->texts().next());
  }
  return exam;
}

double Evolution::loss_of(const Exam& exam, std::span<const PassResult> results) const {
  const PartWeights weights = stages_.extension.held ? PartWeights{{1, 0, 0}} : result_.weights;
  // A batch has no short text of its own.
  const double on_divergence = exam.batches.empty() ? 0 : weights.weights[kShortText];
  auto result = results.begin();
  double sum = 0;
  for (const Sample* sample : exam.samples) sum += weights(sample->losses(*result++));
  for (const PassInput& batch : exam.batches)
    sum += weighted_sum(batch, *result++) / kCandidateBatches;
  for (const ShortBatch& text : exam.texts) {
    const double divergence = weighted_sum(text.input, *result++);
    sum += on_divergence * divergence + kPenalty * std::max(divergence - text.allowed, 0.0);
  }
  return sum / static_cast<double>(stages_.settings.samples);
}

void Evolution::tell(const Generation& generation, const std::vector<Scaling>& scalings,
                     const Exam& exam, const ResultTable& table) {
  if (table.size() <= generation.carried.size()) return;
  std::vector<double> losses(table.size());
  std::ranges::transform(table, losses.begin(),
                         [&](const auto& row) { return loss_of(exam, row); });
  for (size_t i = generation.carried.size(); i < losses.size(); ++i)
    result_.candidates.push_back({scalings[i], generation_, losses[i], stages_.settings.samples});
  algorithm_->tell(losses);
  Step step{std::ssize(result_.candidates)};
  for (const double loss : losses) step.lowest_loss = std::fmin(step.lowest_loss, loss);
  result_.history.push_back(step);
  stages_.scheduler.note_generation(step.evaluations, step.lowest_loss);
}

}  // namespace ropesearch
