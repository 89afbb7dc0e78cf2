#include "search/results/table.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "search/results/decide.h"

namespace ropesearch {
namespace {

bool is_rival(const Comparison& row) { return !row.name.starts_with(kSearched); }

std::string label_of(const std::string& name) {
  if (name == kWithGains) return "+ head gains";
  return name == kOverall ? "+ start tokens" : name;
}

std::string format_difference(const Difference& difference) {
  std::string text = fmt::format("{:+.4f} ", difference.mean);
  if (!std::isnan(difference.low))
    text += fmt::format("[{:+.4f}, {:+.4f}] ", difference.low, difference.high);
  return text + std::string(judgement(difference));
}

// A run of format 1 has neither facts nor short costs.
std::string format_table(const Verdict& verdict) {
  const Comparison& first = verdict.rows.front();
  std::vector<int> parts;
  for (int part = 0; part < kParts; ++part) {
    if (first.parts[part] != 0) parts.push_back(part);
  }
  if (parts.size() == 1) parts.clear();
  const bool facts = first.facts.asked > 0;
  const bool costs = !std::isnan(first.short_cost);
  std::string text = fmt::format("{:<17}{:>7}", "scaling", "loss");
  for (const int part : parts) text += fmt::format("{:>11}", kPartNames[part]);
  text += fmt::format("{}{}   searched minus it [95% interval]\n", facts ? "  facts found" : "",
                      costs ? "  short cost" : "");
  const auto add_figures = [&](const std::string& label, const Comparison& row) {
    text += fmt::format("{:<17}{:>7.4f}", label, row.loss);
    for (const int part : parts) text += fmt::format("{:>11.4f}", row.parts[part]);
    if (facts)
      text += fmt::format("{:>13}", fmt::format("{}/{}", row.facts.right, row.facts.asked));
    if (costs) text += fmt::format("{:>+11.2f}%", row.short_cost);
  };
  for (const Comparison& row : verdict.rows) {
    add_figures(label_of(row.name), row);
    if (row.name != kSearched) text += "   " + format_difference(row.difference);
    if (!is_rival(row) && row.name != kSearched) text += " without them";
    if (row.samples < verdict.samples) text += fmt::format("; stopped after {}", row.samples);
    text += "\n";
  }
  if (!verdict.in_window) return text;
  add_figures("in its window", *verdict.in_window);
  return text + "   the untouched model, on the same text a window at a time\n";
}

std::string format_units(const Units& units) {
  constexpr size_t kMostNamed = 8;
  if (units.documents.empty()) return "";
  const auto named = std::span(units.documents).first(std::min(units.documents.size(), kMostNamed));
  std::string names = fmt::format("{}", fmt::join(named, ", "));
  if (const size_t more = units.documents.size() - named.size(); more > 0)
    names += fmt::format(" and {} more", more);
  if (units.by_document)
    return fmt::format("The intervals' unit is a document, of which there are {}: {}.\n",
                       units.count, names);
  return fmt::format("The intervals' unit is a context. They speak only for {}.\n", names);
}

std::string format_outcome(const Verdict& verdict, const Winners& winners) {
  std::vector<std::string> lost;
  std::vector<std::string> behind;
  for (const Comparison& row : verdict.rows) {
    if (is_rival(row) && row.difference.mean > 0)
      (row.difference.low > 0 ? lost : behind).push_back(row.name);
  }
  std::string text;
  if (!lost.empty()) text += fmt::format("The search lost to {}.\n", fmt::join(lost, ", "));
  if (!behind.empty()) {
    text +=
        fmt::format("The search is behind {}, but within the noise.\n", fmt::join(behind, ", "));
  }
  if (std::ranges::count(verdict.rows, winners.exportable.name, &Comparison::name) > 0) {
    text += fmt::format(
        "No searched factors beat {} on the search's own text, so the run holds that.\n",
        winners.exportable.name);
  }
  const auto overall = std::ranges::find(verdict.rows, kOverall, &Comparison::name);
  if (overall == verdict.rows.end()) return text;
  return text + fmt::format(
                    "Start tokens leave the first {} positions unscaled. No engine runs them, and "
                    "leaving them out costs {:+.4f}.\n",
                    winners.overall.scaling.start_tokens, overall->difference.mean);
}

std::string format_gains(const Verdict& verdict) {
  if (!verdict.repetition) return "";
  const Comparison* best = best_rival(verdict);
  std::string text = "Head gains change the weights; `export --gains` folds them in.\n";
  if (best != nullptr) {
    text += fmt::format("With them, minus {}, the best rival: {}.\n", best->name,
                        format_difference(best->gains_difference));
  }
  const Repetition& repetition = *verdict.repetition;
  return text + fmt::format(
                    "{}: {:.2f}% of first choices wrongly repeat earlier words, against {:.2f}%.\n",
                    repetition.rises ? "Warning: they make the model repeat itself more"
                                     : "They add no clear repetition",
                    100 * repetition.with_gains, 100 * repetition.untouched);
}

std::string format_windows(const Verdict& verdict, int64_t original_length) {
  const auto versus = [](double loss, double before) {
    return fmt::format("{:.4f} ({:+.2f}%)", loss, 100 * (loss / before - 1));
  };
  std::string text =
      fmt::format("Text loss at {} tokens: original {:.4f}, short factors {}, long factors {}\n",
                  original_length, verdict.short_original,
                  versus(verdict.short_with_short_factors, verdict.short_original),
                  versus(verdict.short_with_long_factors, verdict.short_original));
  for (const auto& [length, before, searched, with_gains] : verdict.windows) {
    if (length == original_length) continue;
    text += fmt::format("Text loss at {} tokens: before {:.4f}, long factors {}{}\n", length,
                        before, versus(searched, before),
                        std::isnan(with_gains) ? "" : ", with gains " + versus(with_gains, before));
  }
  return text;
}

std::string format_limits(const ShortLimits& limits, bool given) {
  std::vector<std::string> each;
  for (const auto& [length, percent] : limits.windows)
    each.push_back(fmt::format("{:+.2f}% at {} tokens", percent, length));
  return fmt::format("The limit on the short cost{} was {}. {}\n",
                     given ? "" : fmt::format(", which is what {} costs,", limits.closed_form),
                     fmt::join(each, " and "),
                     limits.met ? "It is met on the search's own text."
                                : "Warning: no scaling was found that meets it.");
}

}  // namespace

std::string format_summary(const Result& result) {
  const double passes = result.pass_equivalents();
  std::string text = fmt::format(
      "{} candidates scored; {} tokens run{} in {:.0f} s.\n", result.candidates.size(),
      result.total_tokens(), passes > 0 ? fmt::format(", or {:.1f} pass equivalents,", passes) : "",
      result.seconds);
  if (!result.verdict || !result.winners) return text;
  const Verdict& verdict = *result.verdict;
  const SearchSettings& settings = result.settings;
  text += fmt::format("\nHeld-out {} loss at {} tokens, on {} sample{}:\n\n{}\n",
                      settings.objective, settings.target_length, verdict.samples,
                      verdict.samples == 1 ? "" : "s", format_table(verdict));
  if (!verdict.kinds.empty()) {
    text +=
        settings.needle
            ? "The facts are in the wording of --needle, which the search used too.\n"
            : fmt::format("The facts are of kinds and wordings that the search never saw: {}.\n",
                          fmt::join(verdict.kinds, ", "));
  }
  text += format_units(verdict.units) + format_outcome(verdict, *result.winners) +
          format_gains(verdict) + format_windows(verdict, settings.original_length);
  if (result.limits) text += format_limits(*result.limits, settings.max_short_loss.has_value());
  return text;
}

}  // namespace ropesearch
