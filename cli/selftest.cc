// `ropesearch selftest`
#include <fmt/format.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/commands.h"

namespace ropesearch::cli {
namespace {

// Llama 3's heads, with a window so that both masks are checked.
constexpr AttentionShape kDefaultShape{
    .heads = 32, .kv_heads = 8, .head_dim = 128, .window = 4096, .scale = 0.088388348F};

void declare(po::options_description& options) {
  options.add_options()("model", value("MODEL"), "check this model's heads instead of Llama 3's");
  add_device_options(options);
}

Json describe(const DeviceCheck& check) {
  Json operations = Json::object();
  for (const auto& [operation, error, tolerance] : check.agreements) {
    operations[operation] = {{"error", error}, {"tolerance", tolerance}};
  }
  return {{"device", check.device},
          {"dtype", name_of(check.dtype)},
          {"attention", check.attention_path},
          {"operations", operations},
          {"fault", check.fault ? Json(*check.fault) : Json()}};
}

void print_text(const DeviceCheck& check) {
  fmt::print("{}, {}, {} attention\n", check.device, name_of(check.dtype), check.attention_path);
  for (const Agreement& agreement : check.agreements) {
    fmt::print("  {:<20}error {:.1e}, allowed {:.1e}\n", agreement.operation, agreement.error,
               agreement.tolerance);
  }
  fmt::print("  {}\n", check.fault ? "FAILED: " + *check.fault : "passed");
}

ExitCode run(const Arguments& arguments) {
  const DeviceRequest request = worker_request(arguments).device;
  const AttentionShape shape =
      arguments.given("model") ? read_config(model_folder(arguments)).attention : kDefaultShape;
  const std::vector<DeviceCheck> checks = check_devices(request, shape);
  const bool passed = std::ranges::none_of(
      checks, [](const DeviceCheck& check) { return check.fault.has_value(); });
  if (arguments.flag("json")) {
    Json report = {{"passed", passed}};
    for (const DeviceCheck& check : checks) report["checks"].push_back(describe(check));
    std::cout << report << "\n";
  } else {
    std::ranges::for_each(checks, print_text);
  }
  return passed ? kDone : kFailed;
}

}  // namespace

const Command kSelftest{"selftest", "check a device's kernels against the CPU's",
                        "ropesearch selftest --device cuda", declare, run};

}  // namespace ropesearch::cli
