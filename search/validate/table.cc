// A validation's summary.json as tables for the terminal.
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <set>

#include "eval/pass/plan.h"
#include "eval/tasks/units.h"
#include "search/validate/validate.h"

namespace ropesearch {
namespace {

std::string format_cell(const Json& cell) {
  if (cell.is_null()) return "";
  if (cell.contains("unanswered")) return fmt::format("{} unanswered", cell["unanswered"].dump());
  return fmt::format("{:.0f}% [{:.0f}, {:.0f}]", 100 * number_or_nan(cell["accuracy"]),
                     100 * number_or_nan(cell["low"]), 100 * number_or_nan(cell["high"]));
}

std::string format_subject(Json subject, const Json& summary) {
  const auto length = [&](const char* key, const char* otherwise) {
    return subject[key].is_null() ? otherwise : subject[key].dump();
  };
  std::string text = fmt::format(
      "\n{}{}: effective length {}, claimed {}\n", subject["name"].get<std::string>(),
      subject.contains("unfinished") ? " (unfinished)" : "",
      length("effective_length", "not measurable"), length("claimed_length", "unknown"));
  text += fmt::format("  {:<16}", "task");
  for (const Json& column : summary["lengths"]) text += fmt::format("{:>16}", column.dump());
  for (auto& [name, task] : subject["tasks"].items()) {
    text += fmt::format("\n  {:<16}", name);
    for (const Json& column : summary["lengths"])
      text += fmt::format("{:>16}", format_cell(task["lengths"][column.dump()]));
  }
  for (const std::string side : {"short", "long"}) {
    const Json& row = subject[side + "_factors"];
    if (summary["endpoint"].is_string()) {
      const double change = number_or_nan(row["change_percent"]);
      if (!std::isnan(change)) text += fmt::format("\n  Short text: loss {:+.2f}%", change);
      break;
    }
    text += fmt::format("\n  Short text, {} factors: loss {:+.2f}%, top-1 agreement {:.1f}%", side,
                        number_or_nan(row["change_percent"]),
                        100 * number_or_nan(row["top1_agreement"]));
  }
  return text + "\n";
}

std::string format_units(const Json& summary) {
  std::set<std::string> limited;
  bool by_document = false;
  for (const Json& task : summary["scalings"][0]["tasks"]) {
    for (const Json& cell : task["lengths"]) {
      by_document = by_document || cell["unit"] == "document";
      if (cell["unit"] == "context")
        limited.insert(cell["documents"].begin(), cell["documents"].end());
    }
  }
  std::string text =
      by_document ? "\nIntervals take a document as their unit, where a task reads the text.\n"
                  : "";
  if (limited.empty()) return text;
  return text + fmt::format(
                    "\nWith fewer than {} documents, an interval takes a context as its unit, and "
                    "speaks only for: {}\n",
                    kLeastDocumentUnits, fmt::join(limited, ", "));
}

}  // namespace

std::string format_plan(const Json& plan) {
  const std::string text =
      fmt::format("The model, the data and the output folder are fine.\ntokens {}, at most\n",
                  plan["tokens"].dump());
  if (plan.contains("requests"))
    return text +
           fmt::format("requests {}, at most; the server was not asked\n", plan["requests"].dump());
  return text + fmt::format("memory {} for each of {} workers\nestimated hours {:.3g}\n",
                            format_bytes(plan["bytes_per_worker"]), plan["workers"].dump(),
                            number_or_nan(plan["hours"]));
}

std::string format_validation(const Json& summary) {
  std::string text =
      fmt::format("Controls: {} at {} tokens\n  {:<16}{:>16}{:>16}{:>20}\n",
                  summary["baseline"].is_null() ? "the untouched model"
                                                : summary["baseline"].get<std::string>() + ",",
                  summary["control_length"].dump(), "task", "with the fact", "without it",
                  "items in a context");
  for (const auto& [name, task] : summary["tasks"].items()) {
    if (name.find(':') != std::string::npos && task["short_control"].is_null()) continue;
    text += fmt::format("  {:<16}{:>16}{:>16}{:>20}{}\n", name, format_cell(task["short_control"]),
                        format_cell(task["without_fact"]), task["items_per_context"].dump(),
                        task["measurable"].get<bool>() ? "" : "   not measurable");
  }
  for (const Json& subject : summary["scalings"]) text += format_subject(subject, summary);
  text += format_units(summary);
  if (summary["costs"].empty()) return text;
  text += summary["endpoint"].is_string()
              ? "\nTime to the first token, of a context that the server has not cached:\n"
              : fmt::format("\nPasses by this evaluator, which is no server ({}):\n",
                            summary["device"].get<std::string>());
  for (const Json& row : summary["costs"]) {
    const double p99 = number_or_nan(row["p99_seconds"]);
    text += fmt::format("  {:>8} tokens: median {:.3g} s{} of {} passes; KV cache {}",
                        row["length"].dump(), number_or_nan(row["median_seconds"]),
                        std::isnan(p99) ? "" : fmt::format(", P99 {:.3g} s", p99),
                        row["passes"].dump(), format_bytes(row["kv_cache_bytes"]));
    text += std::isnan(number_or_nan(row["price"]))
                ? "\n"
                : fmt::format("; price {:.3g}\n", number_or_nan(row["price"]));
  }
  return text;
}

}  // namespace ropesearch
