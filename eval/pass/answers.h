// The head of a pass with a reference or a gradient. It needs whole rows of logits, so it takes
// only the rows that are scored, and a few of them at a time.
#pragma once

#include "eval/model/config.h"
#include "eval/pass/rows.h"
#include "kernels/arena.h"
#include "kernels/backend.h"

namespace ropesearch {

struct AnswerMemory {
  AnswerMemory() = default;
  AnswerMemory(Arena& arena, const ModelConfig& config, const PassLimits& limits, Dtype operand);

  // An entry for each scored row.
  int32_t* rows = nullptr;
  Token* targets = nullptr;
  float* loss_weights = nullptr;
  float* divergence_weights = nullptr;
  float* nll = nullptr;
  float* choices = nullptr;
  float* divergences = nullptr;
  Matrix reference;  // The reference's rows after the final norm.
  // For the rows that are taken at a time.
  Matrix gathered, normed, d_normed, logits, reference_logits, d_logits;
};

class Answers {
 public:
  // `residual` has the branches' rows. All arguments must outlive it.
  Answers(Backend& device, const ModelConfig& config, std::span<const Weight> shared,
          const AnswerMemory& memory, const PassInput& input, const PackedRows& rows,
          Matrix residual);

  // Call it while the residual is the reference's.
  void hold_reference() const;
  // Of all the branches' rows; those that are not scored have zeros. If `d_residual` is given, it
  // becomes `scale` times their gradient.
  RowScores score(Matrix d_residual = {}, float scale = 1) const;

 private:
  // Takes the final norm of the scored rows from `first` on.
  void normalise(int64_t first, Matrix normed) const;

  Backend& device_;
  const AnswerMemory& memory_;
  Norm norm_;
  Head head_;
  float logit_gain_;
  Matrix residual_;
  bool compared_;
  std::vector<int32_t> rows_;
  std::vector<float> loss_weights_, divergence_weights_;
};

}  // namespace ropesearch
