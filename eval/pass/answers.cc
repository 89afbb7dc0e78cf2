#include "eval/pass/answers.h"

#include "eval/layers/sublayer.h"

namespace ropesearch {
namespace {

// Enough for the head's product to run at full speed.
constexpr int64_t kRowsAtATime = 4 * kBlockRows;

}  // namespace

AnswerMemory::AnswerMemory(Arena& arena, const ModelConfig& config, const PassLimits& limits,
                           Dtype operand) {
  const int64_t count = std::max(limits.gradient_rows, limits.reference_rows);
  rows = arena.array<int32_t>(count);
  targets = arena.array<Token>(count);
  for (float** array : {&loss_weights, &divergence_weights, &nll, &choices, &divergences})
    *array = arena.array<float>(count);
  reference = arena.matrix(operand, limits.reference_rows, config.hidden);

  const auto matrix = [&](Dtype dtype, int64_t most, int64_t cols) {
    return arena.matrix(dtype, std::min(most, kRowsAtATime), cols);
  };
  gathered = matrix(Dtype::f32, count, config.hidden);
  normed = matrix(operand, count, config.hidden);
  d_normed = matrix(Dtype::f32, limits.gradient_rows, config.hidden);
  logits = matrix(Dtype::f32, count, config.vocabulary);
  reference_logits = matrix(Dtype::f32, limits.reference_rows, config.vocabulary);
  d_logits =
      operand == Dtype::f32 ? logits : matrix(operand, limits.gradient_rows, config.vocabulary);
}

Answers::Answers(Backend& device, const ModelConfig& config, std::span<const Weight> shared,
                 const AnswerMemory& memory, const PassInput& input, const PackedRows& rows,
                 Matrix residual)
    : device_(device),
      memory_(memory),
      norm_(config.norm(shared[kFinalNorm], shared[kFinalNormBias])),
      head_{shared[kHead], config.logit_cap, shared[kHeadBias]},
      logit_gain_(config.logit_gain),
      residual_(residual),
      compared_(input.reference.has_value()) {
  std::vector<Token> targets;
  for (size_t index = 0; index < input.branches.size(); ++index) {
    const Branch& branch = input.branches[index];
    const int64_t first = input.outputs.token_losses ? 1 : branch.first_scored;
    for (int64_t token = first; token < std::ssize(branch.tokens); ++token) {
      const bool in_answer = token >= branch.first_scored;
      rows_.push_back(static_cast<int32_t>(rows.branch_starts[index] + token - 1));
      targets.push_back(branch.tokens[token]);
      loss_weights_.push_back(in_answer ? branch.loss_weight : 0);
      divergence_weights_.push_back(in_answer ? branch.divergence_weight : 0);
    }
  }
  upload(device, rows_, memory.rows);
  upload(device, targets, memory.targets);
}

void Answers::normalise(int64_t first, Matrix normed) const {
  const Matrix gathered = memory_.gathered.slice(0, normed.rows);
  device_.gather_rows(residual_, {memory_.rows + first}, gathered);
  device_.normalise(gathered, norm_, normed);
  if (logit_gain_ != 1) device_.scale(logit_gain_, normed);
}

void Answers::hold_reference() const {
  for (int64_t first = 0; first < std::ssize(rows_); first += kRowsAtATime) {
    normalise(first,
              memory_.reference.slice(first, std::min(kRowsAtATime, std::ssize(rows_) - first)));
  }
}

RowScores Answers::score(Matrix d_residual, float scale) const {
  const bool differentiated = d_residual.cols > 0;
  if (differentiated) {
    const auto send = [&](std::vector<float> weights, float* to) {
      for (float& weight : weights) weight *= scale;
      upload(device_, weights, to);
    };
    send(loss_weights_, memory_.loss_weights);
    send(divergence_weights_, memory_.divergence_weights);
    device_.scale(0, d_residual);
  }
  const Linear head{head_.weight, head_.bias};
  for (int64_t first = 0; first < std::ssize(rows_); first += kRowsAtATime) {
    const int64_t count = std::min(kRowsAtATime, std::ssize(rows_) - first);
    const Classification wanted{
        .logits = memory_.logits.slice(0, count),
        .reference = compared_ ? memory_.reference_logits.slice(0, count) : Matrix{},
        .cap = head_.cap,
        .targets = memory_.targets + first,
        .nll = memory_.nll + first,
        .choices = memory_.choices + first,
        .divergences = memory_.divergences + first,
        .d_logits = differentiated ? memory_.d_logits.slice(0, count) : Matrix{},
        .loss_weights = memory_.loss_weights + first,
        .divergence_weights = memory_.divergence_weights + first};
    normalise(first, memory_.normed.slice(0, count));
    device_.linear(memory_.normed.slice(0, count), head, wanted.logits);
    if (compared_) device_.linear(memory_.reference.slice(first, count), head, wanted.reference);
    device_.classify(wanted);
    if (!differentiated) continue;
    const Matrix d_normed = memory_.d_normed.slice(0, count);
    device_.linear(wanted.d_logits, back_through(head), d_normed);
    if (logit_gain_ != 1) device_.scale(logit_gain_, d_normed);
    device_.normalise_backward(memory_.gathered.slice(0, count), norm_, d_normed, d_normed);
    device_.add_rows(d_normed, {memory_.rows + first}, d_residual);
  }

  const auto spread = [&](const float* scored) {
    const std::vector<float> values = download(device_, scored, std::ssize(rows_));
    std::vector<float> all(residual_.rows);
    for (size_t i = 0; i < rows_.size(); ++i) all[rows_[i]] = values[i];
    return all;
  };
  return {spread(memory_.nll), spread(memory_.choices),
          compared_ ? spread(memory_.divergences) : std::vector<float>()};
}

}  // namespace ropesearch
