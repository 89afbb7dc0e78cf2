// A comparison's summary.json as tables for the terminal.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "search/compare/compare.h"

namespace ropesearch {
namespace {

std::string format_losses(const Json& scalings, size_t width) {
  std::string text = fmt::format("\n{:<{}}{:>10}{:>12}{:>12}{:>10}{:>14}\n", "scaling", width,
                                 "loss", "long text", "short text", "answers", "facts found");
  for (const Json& row : scalings) {
    const auto loss = [&](const char* key) {
      return row.contains(key) ? fmt::format("{:.4f}", row[key].get<double>()) : "";
    };
    text += fmt::format(
        "{:<{}}{:>10}{:>12}{:>12}{:>10}{:>14}\n", row["name"].get<std::string>(), width,
        loss("loss"), loss("text"), loss("short_text"), loss("needle"),
        fmt::format("{} of {}", row["facts"]["right"].dump(), row["facts"]["asked"].dump()));
  }
  return text;
}

std::string format_pairs(const Json& pairs, size_t width) {
  std::string text = fmt::format("\n{0:<{2}}  {1:<{2}}{3:>12}{4:>22}  the first is\n", "first",
                                 "second", width, "difference", "95% interval");
  for (const Json& pair : pairs) {
    const Json& loss = pair["loss"];
    text += fmt::format(
        "{:<{}}  {:<{}}{:>+12.4f}{:>22}  {}\n", pair["first"].get<std::string>(), width,
        pair["second"].get<std::string>(), width, loss["difference"].get<double>(),
        fmt::format("[{:+.4f}, {:+.4f}]", number_or_nan(loss["low"]), number_or_nan(loss["high"])),
        loss["is"].get<std::string>());
  }
  return text;
}

}  // namespace

std::string format_comparison(const Json& summary) {
  if (summary.contains("dry_run")) {
    return fmt::format(
        "The models, the data and the output folder are fine.\npasses {} of {} tokens, at "
        "most\nestimated hours {:.3g}\n",
        summary["passes"].dump(), summary["length"].dump(), number_or_nan(summary["hours"]));
  }
  std::string text = summary["headline"].get<std::string>() + "\n";
  for (const Json& note : summary["notes"]) text += note.get<std::string>() + "\n";
  if (summary["finished"] == false) return text;
  size_t width = std::string_view("scaling").size();
  for (const Json& row : summary["scalings"])
    width = std::max(width, row["name"].get<std::string>().size());
  text += format_losses(summary["scalings"], width) + format_pairs(summary["pairs"], width);
  return text +
         fmt::format(
             "\n{} samples of {} tokens. {}\n", summary["samples"].dump(), summary["length"].dump(),
             summary["unit"] == "document"
                 ? fmt::format("The intervals take each of their {} documents as one observation.",
                               summary["units"].dump())
                 : "All are of one document, and the intervals speak only for that.");
}

}  // namespace ropesearch
