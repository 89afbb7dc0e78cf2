#include "search/export/rescore.h"

#include <cmath>
#include <numeric>

#include "eval/tasks/random.h"
#include "eval/tasks/sample.h"
#include "kernels/error.h"
#include "kernels/quantisation.h"
#include "search/run/folder.h"
#include "search/run/result_folder.h"

namespace ropesearch {
namespace {

constexpr int64_t kMostTokens = 2048;
// Single tokens scatter further than their mean.
constexpr double kTokenScatter = 10;

// On the mean loss.
double tolerance_of(Dtype dtype) {
  return dtype == Dtype::bf16 ? 2e-2 : dtype == Dtype::f16 ? 5e-3 : 1e-3;
}

struct Text {
  std::string name;
  std::vector<Token> tokens;
};

// Only attention can predict the second half.
Text repeated_tokens(int64_t vocabulary) {
  constexpr int64_t kHalf = 128;
  Random random(0, "export");
  std::vector<Token> tokens(2 * kHalf);
  for (int64_t i = 0; i < kHalf; ++i)
    tokens[i] = tokens[kHalf + i] = static_cast<Token>(random.between(0, vocabulary - 1));
  return {"repeated random tokens", tokens};
}

Text text_for(const Source& source, int64_t vocabulary) {
  for (const char* name : {"short-holdout-0000.jsonl", "holdout-0000.jsonl"}) {
    if (!source.run) break;
    try {
      const fs::path path = run_of(*source.run) / kSamplesFolder / name;
      std::vector<Token> tokens = read_samples(path, vocabulary).at(0).input.context.tokens;
      tokens.resize(std::min(std::ssize(tokens), kMostTokens));
      return {path.string(), tokens};
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // Samples are private to the run's owner, and may have been deleted.
    }
  }
  return repeated_tokens(vocabulary);
}

struct Losses {
  std::vector<float> tokens;
  Dtype arithmetic = Dtype::f32;

  double mean() const {
    return std::accumulate(tokens.begin(), tokens.end(), 0.0) / static_cast<double>(tokens.size());
  }
};

Losses losses_of(const Model& model, const Scaling& scaling, const Text& text,
                 const WorkerRequest& request, const Notify& notify) {
  PassRequest pass{scaling, {.context = {text.tokens}}};
  pass.input.outputs.token_losses = true;
  PassLimits limits;
  limits.cover(pass.input);
  const Workers workers(model, request, limits, 1, notify);
  Losses losses{.arithmetic = workers.front().backend().dtype()};
  workers.run(1, [&](Evaluator& evaluator, int64_t) {
    losses.tokens = evaluator.run(pass).token_losses;
    return true;
  });
  return losses;
}

// By the coarsest type that the folded weights or the pass have.
double tolerance_of(const Model& model, Dtype arithmetic) {
  double tolerance = tolerance_of(arithmetic);
  for (const std::vector<Weight>& layer : model.weights.layers) {
    for (const LayerWeight slot : {kQuery, kOutput, kQueryNorm}) {
      const Weight& weight = layer[slot];
      const std::optional<Dtype> folded =
          weight.quantised() ? dtype_of(weight.quantisation->scales.code) : weight.dtype;
      tolerance = std::max(tolerance, tolerance_of(folded.value_or(Dtype::f32)));
    }
  }
  return tolerance;
}

}  // namespace

Rescored rescore(const Source& source, const fs::path& written, const WorkerRequest& workers,
                 const Notify& notify) {
  const Text text = text_for(source, source.model.vocabulary);
  Scaling scored = source.at_long;
  scored.gains = source.gains;
  const Losses before = losses_of(load_model(source.folder), scored, text, workers, notify);
  const Model model = load_model(written);
  const Losses after =
      losses_of(model, model.config.rope.scaling(source.length), text, workers, [](const auto&) {});
  double gap = 0;
  for (size_t i = 0; i < before.tokens.size(); ++i)
    gap += std::abs(after.tokens[i] - before.tokens[i]) / static_cast<double>(before.tokens.size());

  Rescored found{text.name,     std::ssize(text.tokens),
                 before.mean(), after.mean(),
                 gap,           tolerance_of(model, after.arithmetic)};
  if (std::abs(found.written_loss - found.source_loss) <= found.tolerance &&
      gap <= kTokenScatter * found.tolerance)
    return found;
  // Some models, such as Pythia, are far noisier in 16-bit arithmetic than rounding makes them.
  if (after.arithmetic != Dtype::f32) {
    notify(fmt::format("The two losses differ in {}, so they are scored again in fp32",
                       name_of(after.arithmetic)));
    WorkerRequest exact = workers;
    exact.device.dtype = Dtype::f32;
    exact.device.attention = "auto";
    return rescore(source, written, exact, notify);
  }
  throw std::runtime_error(fmt::format(
      "the folded weights have the loss {:.6f} on {}, and the source under the gains {:.6f}; a "
      "token's differs by {:.6f} on average. Rounding explains {} and {:.3g}, so nothing was "
      "written. Give a --model that is stored in a wider type",
      found.written_loss, text.name, found.source_loss, gap, found.tolerance,
      kTokenScatter * found.tolerance));
}

}  // namespace ropesearch
