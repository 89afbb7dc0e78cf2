#include "cli/bench_text.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/progress.h"
#include "eval/pass/plan.h"

namespace ropesearch::cli {
namespace {

double real(const Json& row, const char* key) { return row.at(key).get<double>(); }
int64_t whole(const Json& row, const char* key) { return row.at(key).get<int64_t>(); }

std::string of_peak(const Json& row) {
  return fmt::format("{:.0f}% of peak", 100 * real(row, "share_of_peak"));
}

void print_profile(const Json& timed) {
  for (const Json& row : timed.value("profile", Json::array())) {
    fmt::print("  {:<22}{:>9.4f} s {:>5.1f}% {:>7} calls\n", row["kernel"].get<std::string>(),
               real(row, "seconds"), 100 * real(row, "share"), whole(row, "calls"));
  }
}

void print_branches(const Json& report) {
  if (report.contains("branches")) {
    const Json& row = report["branches"];
    fmt::print("branches     {} of {} tokens: {:.3f} s, {:+.1f}% on the pass\n",
               whole(row, "count"), whole(row, "tokens_each"), real(row, "seconds"),
               100 * real(row, "added_share"));
    print_profile(row);
  }
  if (report.contains("kept")) {
    const Json& row = report["kept"];
    fmt::print("kept context {} rows under another scaling: {:.3f} s, 1/{:.1f} of a pass, {}{}\n",
               whole(row, "rows"), real(row, "seconds"), 1 / real(row, "share_of_pass"),
               of_peak(row), row["on_host"].get<bool>() ? ", from host memory" : "");
    print_profile(row);
  }
  if (report.contains("gradient")) {
    const Json& row = report["gradient"];
    fmt::print("gradient     of the same rows: {:.3f} s, 1/{:.1f} of a pass, {}\n",
               real(row, "seconds"), 1 / real(row, "share_of_pass"), of_peak(row));
    print_profile(row);
  }
  if (!report.contains("search")) return;
  const Json& row = report["search"];
  fmt::print("candidates/s {:.3g}\n", real(report["kept"], "candidates_per_second"));
  fmt::print("search       from {} tokens, by default and with its verdict: at most {}, {}\n",
             whole(row, "original_length"), format_duration(real(row, "seconds")), of_peak(row));
}

}  // namespace

void print_benchmark(const Json& report) {
  const auto text = [&](const char* key) { return report[key].get<std::string>(); };
  fmt::print("device       {}, {}, {} attention\n", text("device"), text("dtype"),
             text("attention"));
  fmt::print("pass         {} tokens in {:.3f} s; chunks of {} rows, {} layers streamed\n",
             whole(report, "length"), real(report, "seconds"), whole(report, "chunk_rows"),
             whole(report, "streamed_layers"));
  print_profile(report);
  fmt::print("tokens/s     {:.0f}\n", real(report, "tokens_per_second"));
  fmt::print("TFLOP/s      {:.4g}, {:.0f}% of a measured peak of {:.4g}\n", real(report, "tflops"),
             100 * real(report, "share_of_peak"), real(report, "peak_tflops"));
  fmt::print("peak memory  {}\n", format_bytes(whole(report, "peak_bytes")));
  fmt::print("loss         {:.6f}\n", real(report, "loss"));
  print_branches(report);
  if (!report.contains("cpu_loss")) return;
  fmt::print("CPU's loss   {:.6f}, {:.4f}% away; a token differs by {:.2g}, and {:.2g} at most\n",
             real(report, "cpu_loss"), 100 * real(report, "relative_difference"),
             real(report, "mean_token_difference"), real(report, "largest_token_difference"));
}

}  // namespace ropesearch::cli
