// How busy a search on exact passes keeps many workers. All is real but the evaluator, which
// sleeps. usage: occupancy_benchmark SCRATCH_FOLDER
#include <fmt/format.h>

#include <atomic>
#include <thread>

#include "search/stages/verdict.h"

namespace ropesearch {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// The ratio of 8K to 128K.
constexpr int64_t kWindow = 256;
constexpr int64_t kLength = 16 * kWindow;
constexpr int64_t kPasses = 120;
constexpr double kPassSeconds = 0.25;

double occupancy(int64_t workers, int64_t samples_each, const fs::path& folder) {
  const Rotary rotary{32, 1000, kWindow};
  const Extension extension{rotary, kLength, no_scaling(rotary),
                            {},     {},      {{kWindow, no_scaling(rotary)}}};
  const Settings settings{.samples = samples_each};
  const Tokenizer tokenizer(ROPESEARCH_SOURCE "/configs/demo/model");
  // Text enough for the default verdict.
  std::vector<Document> documents(16);
  Random random(0, "text");
  for (Document& document : documents) {
    document.name = std::to_string(&document - documents.data());
    while (document.tokens.size() < 32 * kLength)
      document.tokens.push_back(static_cast<Token>(random.between(1, 1000)));
  }
  const SplitWindows windows = split_windows(documents, kLength, 0);
  fs::create_directories(folder);
  const Notify quiet = [](const std::string&) {};
  Samples samples(settings, extension, windows, tokenizer, folder / "samples", quiet);
  Journal journal(folder / "journal.log", quiet);

  const Workload work{
      settings, extension, Method::exact,
      Costs({.full_layers = 1, .attention_width = 1, .active_parameters = 900}, 0, kLength),
      samples.questions()};
  std::atomic<double> busy = 0;
  const auto sleep = [&](const PassRequest& pass) {
    Random noise(hash_of(pass.scaling.factors, hash_of(pass.input.context.tokens)), "loss");
    const double seconds =
        kPassSeconds * work.costs.of(pass.input) * (0.98 + 0.04 * noise.uniform());
    std::this_thread::sleep_for(Seconds(seconds));
    busy += seconds;
    return PassResult{std::vector(pass.input.sums.size(), kLength * (3 + noise.uniform())),
                      std::vector<BranchResult>(pass.input.branches.size(), {0.1})};
  };
  Scheduler scheduler(
      journal,
      make_executor("stand-in", nullptr, std::vector(workers, Worker{"a stand-in", sleep})), {});
  const Limits limits{.max_passes = kPasses * samples_each};
  const ScalingRule shipped = [&](int64_t) { return extension.folded; };
  const Clock::time_point began = Clock::now();
  run_stages({work, shipped, plan_budget(work, limits).evaluations, kDefaultHoldoutSamples,
              kDefaultHoldoutPasses, samples, journal, scheduler, quiet});
  return busy / (Seconds(Clock::now() - began).count() * static_cast<double>(workers));
}

}  // namespace
}  // namespace ropesearch

int main(int argc, char** argv) try {
  if (argc != 2 || std::filesystem::exists(argv[1]))
    throw std::runtime_error("give a new scratch folder");
  fmt::print("| Workers | `--samples` | `--max-passes` | Busy |\n|--:|--:|--:|--:|\n");
  for (const auto& [workers, samples] : {std::pair{8, 1}, {32, 1}, {32, 4}, {128, 1}, {128, 16}}) {
    const std::string folder = fmt::format("{}/{}-{}", argv[1], workers, samples);
    fmt::print("| {} | {} | {} | {:.0f}% |\n", workers, samples, ropesearch::kPasses * samples,
               100 * ropesearch::occupancy(workers, samples, folder));
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
