#include "search/export/model_card.h"

#include <fmt/format.h>

#include "eval/rope/spec.h"
#include "search/report/advice.h"
#include "search/results/decide.h"
#include "search/results/summary.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

constexpr const char* kCard = "README.md";
constexpr std::string_view kBegin = "<!-- ropesearch -->\n";
constexpr std::string_view kEnd = "<!-- /ropesearch -->\n";

// Without the section of an earlier export.
std::string card_of(const fs::path& folder) {
  std::string card = fs::exists(folder / kCard) ? read_bytes(folder / kCard) : "";
  const size_t begin = card.find(kBegin);
  if (const size_t end = card.find(kEnd, begin); end != std::string::npos)
    card.erase(begin, end + kEnd.size() - begin);
  card.erase(card.find_last_not_of('\n') + 1);
  return card.empty() ? card : card + "\n\n";
}

std::string method_of(const ExportRequest& request, const Source& source, Form form) {
  std::string factors = fmt::format("`{}`", request.scaling);
  if (source.run || source.winner == kWithGains) {
    factors = "a searched RoPE factor for each rotary pair";
  } else if (path_in(request.scaling)) {
    factors = "RoPE factors from a file";
  }
  return fmt::format("{}, in the {} form. {}", factors, name_of(form),
                     source.winner == kWithGains
                         ? "Searched gains on the attention heads are folded into the weights."
                         : "This changed no weight.");
}

std::string verdict_of(const ExportRequest& request, const Source& source) {
  if (!source.run) return "none; it was not searched.";
  if (source.unfinished) return "none; the search was unfinished.";
  const Result result = read_summary(*source.run);
  const Decision decision = decide(result, source.winner);
  if (decision.outcome == Outcome::unfinished) return "none; it is no winner of its search.";
  std::string text = fmt::format("{} {}", headline(decision), decision.reason);
  if (request.model_folder && !source.is_searched_model)
    text += " That is of the weights that were searched, and these are others.";
  const auto validated =
      validated_decision(*source.run, source.winner == kWithGains ? kGainsFile : kScalingFile);
  return text + (validated ? "\n- **Validation, which overrules that:** " + headline(*validated)
                           : " It has not been validated on other tasks.");
}

}  // namespace

void write_model_card(const ExportRequest& request, const Source& source, const Exported& done,
                      const std::string& name, const fs::path& out) {
  const std::string cost = done.short_cost
                               ? fmt::format("the loss on {} tokens changes by {:+.2f}%.",
                                             source.rotary.original_length, *done.short_cost)
                               : "not measured.";
  // Indented, so that no name can end the block or become markup.
  std::string serve = request.engine->serve_command(name, source.length);
  std::ranges::replace(serve, '\n', ' ');
  write_atomically(
      out / kCard,
      fmt::format("{}{}## Context window\n\nropesearch took this model's window from {} "
                  "to {} tokens.\n\n- **Method:** {}\n- **Verdict:** {}\n- **Short "
                  "text:** {}\n\nIt was written for {}:\n\n    {}\n\n{}",
                  card_of(source.folder), kBegin, source.rotary.original_length, source.length,
                  method_of(request, source, done.form), verdict_of(request, source), cost,
                  request.engine->name, serve, kEnd));
}

}  // namespace ropesearch
