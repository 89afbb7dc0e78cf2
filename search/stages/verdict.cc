#include "search/stages/verdict.h"

#include <algorithm>
#include <numeric>

#include "eval/tasks/control.h"
#include "eval/tasks/repetition.h"
#include "search/space/curve.h"
#include "search/stages/calibrate.h"
#include "search/stages/difference.h"

namespace ropesearch {
namespace {

constexpr const char* kStage = "verdict";
constexpr int64_t kTraceSamples = 2;
// A smaller rise in repetition is no cause for a warning, however sure.
constexpr double kNotableRise = 0.1;

struct Contender {
  std::string name;
  Scaling scaling;
  bool is_closed_form = false;
  bool running = true;
  std::vector<PassResult> results;  // On the first held-out samples.

  int64_t samples() const { return std::ssize(results); }
};

void count_facts(const PassResult& result, FactCount& facts) {
  facts.right += std::ranges::count(result.branches, true, &BranchResult::right);
  facts.asked += std::ssize(result.branches);
}

// Of one sample, in pass equivalents.
struct VerdictCosts {
  double row = 0;     // For each row that takes it.
  double sample = 0;  // The untouched model in its window, and the winners at earlier windows.
  double trace = 0;   // The start's and the evolution's milestones, if it is among the first.
};

VerdictCosts costs_of(const Workload& work) {
  const int64_t window = work.extension.rotary.original_length;
  const double plain = work.costs.pass(window);
  const double windows =
      std::ceil(static_cast<double>(work.extension.target_length * kWindowOverlap) /
                static_cast<double>((window - work.questions.longest) * (kWindowOverlap - 1)));
  const double control = windows * plain + work.costs.rows_within(window, work.questions.at_long);
  return {work.long_pass() + plain, control + 2 * plain + 3 * (work.window_passes() - plain),
          work.extension.held ? 0 : 2 * work.long_pass()};
}

class Judge {
 public:
  Judge(const Stages& stages, const Winners& winners, const PartWeights& weights)
      : stages_(stages), winners_(winners), weights_(weights) {
    const Extension& extension = stages.extension;
    all_ = {{kSearched, winners.exportable.scaling}};
    if (winners.with_gains) all_.push_back({kWithGains, winners.with_gains->trial.scaling});
    if (winners.overall.scaling.start_tokens > 0)
      all_.push_back({kOverall, winners.overall.scaling});
    const Scaling none = keeping_still(no_scaling(extension.rotary), extension.folded);
    const Scaling own = stages.shipped(extension.target_length);
    if (!extension.held) {
      if (has_limit(stages.method)) all_.push_back({kStartingCurve, starting_curve(extension)});
      for (const auto& [name, form] : closed_forms(extension))
        all_.push_back({name, compose(extension.folded, form), true});
    }
    if (own != none) all_.push_back({"model", own});
    all_.push_back({"none", none});
  }

  Verdict run(std::vector<Milestone>& milestones) {
    std::vector<Scaling> traced(milestones.size());
    std::ranges::transform(milestones, traced.begin(), &Milestone::scaling);
    compete(traced);
    const int64_t count = all_.front().samples();
    Verdict verdict{.samples = count,
                    .units = stages_.samples.holdout_units(count),
                    .in_window = control(count),
                    .trace_samples = std::min(count, kTraceSamples)};
    for (const Contender& one : all_) verdict.rows.push_back(compare(one, verdict));
    const std::vector<std::string>& kinds = held_out(1).front()->kinds;
    const std::set distinct(kinds.begin(), kinds.end());
    verdict.kinds = {distinct.begin(), distinct.end()};
    const LossTable trace =
        score(stages_.scheduler, kStage, traced, held_out(verdict.trace_samples));
    for (size_t i = 0; i < trace.size(); ++i) milestones[i].loss = weights_(mean_of(trace[i]));
    add_windows(verdict);
    if (winners_.with_gains) verdict.repetition = repetition(all_[1].scaling, count);
    return verdict;
  }

 private:
  SampleList held_out(int64_t count) const { return stages_.samples.get(Pool::holdout, 0, count); }

  // In rounds of 1, 3, 7... samples, for as long as the passes pay for all that are still running.
  void compete(std::span<const Scaling> traced) {
    const VerdictLimit limit = stages_.verdict_limit();
    const VerdictCosts costs = limit.counts_all ? costs_of(stages_) : VerdictCosts{.row = 1};
    double left = limit.passes - kTraceSamples * costs.trace;
    for (int64_t done = 0; done < stages_.holdout_samples;) {
      std::vector<Scaling> scalings;
      for (const Contender& one : all_) {
        if (one.running) scalings.push_back(one.scaling);
      }
      const auto running = static_cast<double>(scalings.size());
      const auto wanted = static_cast<double>(std::min(done + 1, stages_.holdout_samples - done));
      const double each = running * costs.row + costs.sample;
      const auto more = done == 0 ? 1 : static_cast<int64_t>(std::min(wanted, left / each));
      if (more <= 0) return;
      left -= each * static_cast<double>(more);
      done += more;
      // No row starts again, so these samples are sure to be taken.
      const double sure =
          std::clamp(static_cast<double>(done) + left / each, static_cast<double>(done),
                     static_cast<double>(stages_.holdout_samples));
      expect(traced, done > 1 ? scalings : std::vector{scalings.front()},
             held_out(static_cast<int64_t>(sure)));
      ResultTable table = stages_.scheduler.run(kStage, scalings, inputs_of(held_out(done)));
      auto row = table.begin();
      for (Contender& one : all_) {
        if (one.running) one.results = std::move(*row++);
      }
      stop_the_beaten();
    }
  }

  // Idle workers take these while a round waits for its last passes.
  void expect(std::span<const Scaling> traced, std::span<const Scaling> lasting,
              const SampleList& samples) const {
    std::vector<PassView> passes;
    for (int64_t i = 0; i < std::ssize(samples); ++i) {
      for (const Scaling& scaling : lasting) passes.push_back({&scaling, &samples[i]->input});
      for (const Scaling& scaling : traced.first(i < kTraceSamples ? traced.size() : 0))
        passes.push_back({&scaling, &samples[i]->input});
    }
    stages_.scheduler.expect(passes);
  }

  // The best closed form goes on whatever it does. Start tokens have told all there is at once.
  void stop_the_beaten() {
    Contender* best = nullptr;
    double lead = -HUGE_VAL;
    for (Contender& one : all_) {
      if (!one.running || one.name == kSearched || one.name == kWithGains) continue;
      const Difference behind = difference(all_.front(), one);
      one.running = one.name != kOverall && behind.high >= 0;
      if (!one.is_closed_form || !(behind.mean > lead)) continue;
      best = &one;
      lead = behind.mean;
    }
    if (best != nullptr) best->running = true;
  }

  std::vector<PartLosses> losses(const Contender& one, int64_t count) const {
    return losses_of({one.results}, held_out(count))[0];
  }

  // On the samples that `second` lasted for.
  Difference difference(const Contender& first, const Contender& second) const {
    const int64_t count = second.samples();
    if (count == 1)
      return difference_within(*held_out(1)[0], first.results[0], second.results[0], weights_);
    const auto weighed = [&](const Contender& one) {
      std::vector<double> each(count);
      std::ranges::transform(losses(one, count), each.begin(), weights_);
      return each;
    };
    return paired_difference(weighed(first), weighed(second), stages_.samples.holdout_units(count));
  }

  // On the first `count` samples. Past those that it lasted for, it is taken to stay as far from
  // the winner as it was on them.
  PartLosses level(const Contender& one, int64_t count) const {
    const int64_t own = std::min(one.samples(), count);
    PartLosses parts = mean_of(losses(one, own));
    const PartLosses on_own = mean_of(losses(all_.front(), own));
    const PartLosses on_all = mean_of(losses(all_.front(), count));
    for (int part = 0; part < kParts; ++part) parts[part] += on_all[part] - on_own[part];
    return parts;
  }

  Comparison compare(const Contender& one, const Verdict& verdict) const {
    const PartLosses parts = level(one, verdict.samples);
    const int64_t window = stages_.extension.rotary.original_length;
    const double before = text_loss(stages_.extension.untouched(), window, one.samples());
    Comparison row{.name = one.name,
                   .loss = weights_(parts),
                   .parts = parts,
                   .difference = difference(all_.front(), one),
                   .samples = one.samples(),
                   .short_cost = 100 * (text_loss(one.scaling, window, one.samples()) / before - 1),
                   .profile = profile(one, verdict.samples),
                   .trace_loss = weights_(level(one, verdict.trace_samples))};
    if (winners_.with_gains) row.gains_difference = difference(all_[1], one);
    for (const PassResult& result : one.results) count_facts(result, row.facts);
    return row;
  }

  // Levelled in the same way.
  std::vector<double> profile(const Contender& one, int64_t count) const {
    std::vector<double> bands = mean_profile(held_out(one.samples()), one.results);
    const std::vector<double> on_own = mean_profile(held_out(one.samples()), all_.front().results);
    const std::vector<double> on_all = mean_profile(held_out(count), all_.front().results);
    for (size_t i = 0; i < bands.size(); ++i) bands[i] += on_all[i] - on_own[i];
    return bands;
  }

  std::optional<Comparison> control(int64_t count) const {
    Comparison row{.samples = count, .short_cost = 0};
    std::vector<PartLosses> each;
    for (const Sample* sample : held_out(count)) {
      const std::vector<Sample> windows = stages_.samples.in_own_windows(*sample);
      if (windows.empty()) return std::nullopt;
      InputList inputs;
      for (const Sample& window : windows) inputs.push_back(&window.input);
      const ResultTable table =
          stages_.scheduler.run(kStage, {&stages_.extension.untouched(), 1}, inputs);
      // The windows have the sample's facts in its order, so their sums are the sample's.
      PassResult whole{.sums = std::vector<double>(kParts)};
      for (const PassResult& result : table[0]) {
        std::ranges::transform(whole.sums, result.sums, whole.sums.begin(), std::plus());
        whole.branches.insert(whole.branches.end(), result.branches.begin(), result.branches.end());
      }
      count_facts(whole, row.facts);
      each.push_back(sample->losses(whole));
    }
    row.parts = mean_of(each);
    row.loss = weights_(row.parts);
    return row;
  }

  double text_loss(const Scaling& scaling, int64_t length, int64_t count) const {
    const SampleList texts = stages_.samples.get(Pool::short_holdout, 0, count, length);
    return mean_of(score(stages_.scheduler, kStage, {&scaling, 1}, texts)[0])[kText];
  }

  void add_windows(Verdict& verdict) const {
    const int64_t count = verdict.samples;
    for (const auto& [length, before] : stages_.extension.windows) {
      const WindowLosses& found = verdict.windows.emplace_back(WindowLosses{
          length, text_loss(before, length, count), text_loss(all_[0].scaling, length, count),
          winners_.with_gains ? text_loss(all_[1].scaling, length, count) : NAN});
      if (length != stages_.extension.rotary.original_length) continue;
      verdict.short_original = found.before;
      verdict.short_with_long_factors = found.searched;
      verdict.short_with_short_factors = text_loss(winners_.short_scaling, length, count);
    }
  }

  Repetition repetition(const Scaling& with_gains, int64_t count) const {
    const SampleList texts = stages_.samples.get(Pool::short_holdout, 0, count);
    const ResultTable table = stages_.scheduler.run(
        kStage, std::array{with_gains, stages_.extension.untouched()}, inputs_of(texts));
    std::array<std::vector<double>, 2> shares;
    for (size_t row = 0; row < shares.size(); ++row) {
      for (int64_t i = 0; i < count; ++i) {
        shares[row].push_back(
            repeated_share(texts[i]->input.context.tokens, table[row][i].first_choices));
      }
    }
    return compare_repetition(shares[0], shares[1]);
  }

  const Stages& stages_;
  const Winners& winners_;
  PartWeights weights_;
  std::vector<Contender> all_;  // The winners first.
};

}  // namespace

Repetition compare_repetition(std::span<const double> with_gains,
                              std::span<const double> untouched) {
  const double before =
      std::reduce(untouched.begin(), untouched.end()) / static_cast<double>(untouched.size());
  // A rise on these texts is worth a warning, whatever other documents would show.
  const Difference rise =
      paired_difference(with_gains, untouched, independent_units(std::ssize(untouched)));
  return {before, before + rise.mean, rise.low > 0 && rise.mean > kNotableRise * before};
}

double verdict_passes(const Workload& work, int64_t samples, double passes) {
  const Extension& extension = work.extension;
  const auto count = static_cast<double>(samples);
  // Three winners, the starting curve, the model as shipped, and no scaling.
  const auto rows = static_cast<double>(extension.held ? 3 : closed_forms(extension).size() + 6);
  const VerdictCosts costs = costs_of(work);
  return std::min(count * rows, std::max(passes, rows)) * costs.row + count * costs.sample +
         std::min<double>(count, kTraceSamples) * costs.trace +
         kVerdictCalibrationSamples * work.short_pass();
}

Verdict judge(const Stages& stages, const Winners& winners, const PartWeights& weights,
              std::vector<Milestone>& milestones) {
  calibrate_verdict(stages);
  return Judge(stages, winners, weights).run(milestones);
}

}  // namespace ropesearch
