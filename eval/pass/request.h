// A pass as a value: all that it is asked, and all that it answers. eval/io/serialise.h stores,
// sends and hashes these.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "eval/rope/scaling.h"
#include "kernels/tensor.h"

namespace ropesearch {

// Tokens of a context, as ascending begin, end pairs from 1 on.
using Spans = std::vector<int64_t>;

// One long sequence.
struct Context {
  std::vector<Token> tokens;
  // If given, the context is read under this scaling and kept, and only branches run under the
  // request's. A worker that does not hold it reads it again, and no result depends on that.
  std::optional<Scaling> kept_under;
  // For a kept context: every `at` of its branches, now or later, ascending. Linear attention's
  // state serves one position, so they are named before the context is read.
  std::vector<int64_t> branch_points;

  bool operator==(const Context&) const = default;

  static void fields(auto& self, auto&& visit) {
    auto& [its_tokens, scaling, points] = self;
    visit("tokens", its_tokens);
    visit("kept_under", scaling);
    visit("branch_points", points);
  }
};

// At least two tokens that continue the context's first `at`. They see those, and themselves.
struct Branch {
  int64_t at = 0;
  std::vector<Token> tokens;
  int64_t first_scored = 1;  // Its answer is its tokens from this one on.
  // A gradient is that of the sum, over the branches, of these times their results.
  float loss_weight = 0;
  float divergence_weight = 0;
  // If above zero, its tokens, of which one is enough, are a prompt: none is scored, and greedy
  // decoding writes at most so many after them.
  int64_t generate = 0;

  int64_t scored_tokens() const { return std::ssize(tokens) - first_scored; }
  bool operator==(const Branch&) const = default;

  static void fields(auto& self, auto&& visit) {
    auto& [its_at, its_tokens, first, on_loss, on_divergence, most] = self;
    visit("at", its_at);
    visit("tokens", its_tokens);
    visit("first_scored", first);
    visit("loss_weight", on_loss);
    visit("divergence_weight", on_divergence);
    visit("generate", most);
  }
};

// What a pass reports beyond its sums. The journal keeps whatever is asked for.
struct Outputs {
  bool token_losses = false;
  bool first_choices = false;
  // Through the branches' rows alone, so the context must be kept or empty. Its rows, the weights
  // and the choice of experts or keys are constants.
  bool gradient = false;
  std::vector<Token> stop_tokens;  // Each ends a generation, and is its last.

  bool operator==(const Outputs&) const = default;

  static void fields(auto& self, auto&& visit) {
    auto& [losses, choices, its_gradient, stops] = self;
    visit("token_losses", losses);
    visit("first_choices", choices);
    visit("gradient", its_gradient);
    visit("stop_tokens", stops);
  }
};

// All of a request but its scaling. The context's own tokens are scored only if it is not kept.
struct PassInput {
  Context context;
  std::vector<Spans> sums;  // The losses of each are added up.
  std::vector<Branch> branches;
  Outputs outputs;
  // If given, the branches also run under this scaling, on the context as it reads it, and each
  // answer's divergence from that is measured. A kept context is then kept twice.
  std::optional<Scaling> reference;

  // The first of the context's tokens that is scored, or their number if none is.
  int64_t first_scored() const;
  // The context's and the branches' together, with the most that they generate.
  int64_t tokens() const;
  // It then has no sums and no other outputs, and its context is kept under the request's scaling.
  bool generates() const;
  bool operator==(const PassInput&) const = default;

  static void fields(auto& self, auto&& visit) {
    auto& [its_context, its_sums, its_branches, its_outputs, its_reference] = self;
    visit("context", its_context);
    visit("sums", its_sums);
    visit("branches", its_branches);
    visit("outputs", its_outputs);
    visit("reference", its_reference);
  }
};

struct PassRequest {
  Scaling scaling;
  PassInput input;

  static void fields(auto& self, auto&& visit) {
    auto& [its_scaling, its_input] = self;
    visit("scaling", its_scaling);
    visit("input", its_input);
  }
};

struct BranchResult {
  double loss = 0;     // Summed over its answer.
  bool right = false;  // The loss is finite, and greedy decoding would write the answer.
  std::vector<float> token_losses;  // If asked for: of its tokens after the first.
  double divergence = 0;            // KL(reference || this), summed over its answer.
  std::vector<Token> generated;     // Its loss is then NaN if a logit was not finite.

  bool operator==(const BranchResult&) const = default;

  static void fields(auto& self, auto&& visit) {
    auto& [its_loss, is_right, losses, its_divergence, written] = self;
    visit("loss", its_loss);
    visit("right", is_right);
    visit("token_losses", losses);
    visit("divergence", its_divergence);
    visit("generated", written);
  }
};

// With respect to the logarithm of each parameter. It has every gain, also for a scaling with none.
struct Gradient {
  std::vector<float> factors;
  float attention_factor = 0;
  HeadGains gains;

  bool operator==(const Gradient&) const = default;

  static void fields(auto& self, auto&& visit) {
    auto& [its_factors, attention, its_gains] = self;
    visit("factors", its_factors);
    visit("attention_factor", attention);
    visit("gains", its_gains);
  }
};

// Losses are negative log-likelihoods. The lists are in the order of the request's.
struct PassResult {
  std::vector<double> sums;
  std::vector<BranchResult> branches;
  // If asked for: of the context's tokens after the first.
  std::vector<float> token_losses;
  std::vector<Token> first_choices;
  double seconds = 0;
  Gradient gradient;  // If asked for.

  static void fields(auto& self, auto&& visit) {
    auto& [its_sums, its_branches, losses, choices, time, its_gradient] = self;
    visit("sums", its_sums);
    visit("branches", its_branches);
    visit("token_losses", losses);
    visit("first_choices", choices);
    visit("seconds", time);
    visit("gradient", its_gradient);
  }
};

// The largest pass that an evaluator has memory for.
struct PassLimits {
  int64_t length = 0;          // A context's tokens.
  int64_t branch_rows = 0;     // A row for each token of each branch but its last.
  int64_t branch_points = 0;   // Distinct values of `at`.
  int64_t kept_contexts = 0;   // Held at once. The one that was used longest ago makes way.
  int64_t gradient_rows = 0;   // The branch rows of a pass with a gradient.
  int64_t reference_rows = 0;  // And of one with a reference.

  // Raises the limits until they allow it.
  void cover(const PassInput& input);
  bool operator==(const PassLimits&) const = default;

  static void fields(auto& self, auto&& visit) {
    auto& [its_length, rows, points, kept, with_gradient, with_reference] = self;
    visit("length", its_length);
    visit("branch_rows", rows);
    visit("branch_points", points);
    visit("kept_contexts", kept);
    visit("gradient_rows", with_gradient);
    visit("reference_rows", with_reference);
  }
};

// The context's own points if it is kept, and else its branches'. Ascending and distinct.
std::vector<int64_t> branch_points(const PassInput& input);

}  // namespace ropesearch
