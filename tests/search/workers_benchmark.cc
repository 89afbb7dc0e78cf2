// How soon many workers finish a search of Llama-3-8B's shape from 8K to 128K tokens. All is real
// but the evaluator, which sleeps for what an H100 should take.
// usage: workers_benchmark SCRATCH_FOLDER WORKERS PARALLEL_CONTEXTS MAX_PASSES
#include <fmt/format.h>

#include <atomic>
#include <deque>
#include <thread>

#include "eval/bench/shapes.h"
#include "eval/io/serialise.h"
#include "search/stages/verdict.h"

namespace ropesearch {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr int64_t kLength = 131072;
// A pass has been measured. The other two are what 512 rows are meant to take.
constexpr double kPassSeconds = 11.15;
constexpr double kRowsSeconds = 0.15;
constexpr double kGradientSeconds = 0.6;
constexpr size_t kKeptContexts = 3;

// It holds kept contexts as an evaluator does, and reads again those that it lacks.
class StandIn {
 public:
  StandIn(const ModelConfig& config, const Costs& costs) : config_(config), costs_(costs) {}

  double seconds_for(const PassInput& input) {
    const Context& context = input.context;
    if (!context.kept_under) return kPassSeconds * costs_.of(input);
    double reading = input.reference ? read(context.tokens, *input.reference) : 0;
    reading += read(context.tokens, *context.kept_under);
    if (input.branches.empty()) return reading;
    const bool gradient = input.outputs.gradient;
    return reading + (gradient ? kGradientSeconds : kRowsSeconds) * costs_.of(input) /
                         costs_.kept_rows(kLength, 512, gradient);
  }

  // The further a scaling is from one point, the worse.
  PassResult result_for(const PassRequest& pass) const {
    const PassInput& input = pass.input;
    Random noise(hash_of(pass.scaling.factors, hash_of(input.context.tokens)), "loss");
    const double away = pass.scaling.attention_factor - 1.1;
    const double loss = 0.3 + away * away + 0.001 * noise.uniform();
    const int64_t length = std::ssize(input.context.tokens);
    PassResult result{std::vector(input.sums.size(), loss * static_cast<double>(length)),
                      std::vector<BranchResult>(input.branches.size(), {loss, true, {}, 0.01})};
    if (input.outputs.first_choices) result.first_choices.resize(length - 1);
    if (!input.outputs.gradient) return result;
    const std::vector<float> gains(config_.layers * config_.attention.heads, 0.01F);
    result.gradient = {std::vector<float>(config_.rope.rotary.pairs, 0.01F),
                       static_cast<float>(away),
                       {gains, gains}};
    return result;
  }

 private:
  double read(const std::vector<Token>& tokens, const Scaling& scaling) {
    const uint64_t key = hash_of(tokens, hash_value(scaling));
    const bool held = std::erase(held_, key) > 0;
    held_.push_back(key);
    if (held_.size() > kKeptContexts) held_.pop_front();
    return held ? 0 : kPassSeconds * costs_.read(std::ssize(tokens));
  }

  const ModelConfig& config_;
  const Costs& costs_;
  std::deque<uint64_t> held_;
};

std::vector<Document> random_documents() {
  std::vector<Document> documents(32);
  Random random(0, "text");
  for (Document& document : documents) {
    document.name = std::to_string(&document - documents.data());
    while (document.tokens.size() < kLength + 4096)
      document.tokens.push_back(static_cast<Token>(random.between(1, 1000)));
  }
  return documents;
}

void simulate(const SplitWindows& windows, int workers, int width, int passes,
              const fs::path& folder) {
  const ModelConfig config = parse_config(shape_config("llama-3-8b"), "its shape");
  const Rotary& rotary = config.rope.rotary;
  const Extension extension{
      .rotary = rotary,
      .target_length = kLength,
      .folded = no_scaling(rotary),
      .windows = {{rotary.original_length, no_scaling(rotary)}},
      .heads = config.attention.heads,
      .gains = std::vector(config.layers, FoldableGains{QueryGains::each_head, true})};
  const Settings settings{.parallel_contexts = width};
  const Tokenizer tokenizer(ROPESEARCH_SOURCE "/configs/demo/model");
  fs::create_directories(folder);
  const Notify quiet = [](const std::string&) {};
  Samples samples(settings, extension, windows, tokenizer, folder / "samples", quiet);
  Journal journal(folder / "journal.log", quiet);
  const Workload work{settings, extension, Method::gradients,
                      Costs(measure_model(config), config.hidden * config.vocabulary, kLength),
                      samples.questions()};

  // One worker is never idle, so its time is the sum, and it need not sleep.
  std::atomic<double> busy = 0;
  const Worker worker{"a stand-in",
                      [&, device = StandIn(config, work.costs)](const PassRequest& pass) mutable {
                        const double seconds = device.seconds_for(pass.input);
                        if (workers > 1) std::this_thread::sleep_for(Seconds(seconds));
                        busy += seconds;
                        return device.result_for(pass);
                      }};
  Scheduler scheduler(journal, {"stand-in", std::vector(workers, worker)}, {},
                      {.pass_seconds = kPassSeconds,
                       .cost = [&](const PassInput& input) { return work.costs.of(input); }});
  const ScalingRule shipped = [&](int64_t) { return extension.folded; };
  const Clock::time_point began = Clock::now();
  run_stages({work, shipped, plan_budget(work, {.max_passes = passes}).evaluations,
              kDefaultHoldoutSamples, [] { return VerdictLimit{kDefaultHoldoutPasses}; }, samples,
              journal, scheduler, quiet});
  const double seconds = workers > 1 ? Seconds(Clock::now() - began).count() : busy.load();
  scheduler.finish();
  fmt::print("{:.0f} pass equivalents in {:.0f} s, with the workers {:.0f}% busy\n",
             scheduler.progress().passes, seconds, 100 * busy / seconds / workers);
}

}  // namespace
}  // namespace ropesearch

int main(int argc, char** argv) try {
  using namespace ropesearch;
  if (argc != 5 || fs::exists(argv[1]))
    throw std::runtime_error("give a new scratch folder, and three numbers");
  const std::vector<Document> documents = random_documents();
  simulate(split_windows(documents, kLength, 0), std::stoi(argv[2]), std::stoi(argv[3]),
           std::stoi(argv[4]), argv[1]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
