// Where a pass keeps its activations, and the largest chunk and most weights that fit a device.
#pragma once

#include <map>

#include "eval/layers/sublayer.h"
#include "eval/model/model.h"
#include "eval/pass/answers.h"

namespace ropesearch {

// What only a pass with a gradient needs. Each matrix has a row for each of its branches'.
struct GradientMemory {
  GradientMemory() = default;
  // `rows` are the whole pass's.
  GradientMemory(Arena& arena, const ModelConfig& config, int64_t rows, int64_t gradient_rows,
                 Dtype operand);

  std::vector<LayerTape> tapes;  // One for each layer.
  BackwardTurns turns;
  Matrix d_residual;
  Matrix d_result, d_normed;  // Of one sublayer.
};

// The activations of a pass, carved from one allocation, and the sublayers that work in it. All of
// it is linear in the length.
struct Workspace {
  // With a null `memory`, only the sizes mean anything.
  Workspace(const ModelConfig& config, const PassLimits& limits, int64_t chunk_rows, Dtype operand,
            std::byte* memory);

  int64_t bytes = 0;
  int64_t widest_gated = 0;
  int64_t rows = 0;
  int64_t kept_bytes = 0;  // Of the largest context, over all layers. They are no part of `bytes`.
  // A row for each of the pass's.
  Matrix residual, rotary_table;
  Matrix local_table;  // It has no columns unless some layers keep a base of their own.
  Token* tokens;       // As PackedRows has them.
  int64_t* positions;
  float* nll;
  float* choices;
  BranchRow* branch_rows;
  int64_t* branch_points;
  // A row for each token of a chunk. The last two have columns only where the family needs them.
  Matrix normed;
  Matrix normed_beside;  // The feed-forward part's input, under a parallel residual.
  Matrix branch;         // What a norm still has to see, before it joins the residual.
  double* frequencies;   // Scaled, unscaled and local.
  AnswerMemory answers;
  GradientMemory gradient;
  std::map<const SublayerKind*, std::unique_ptr<Sublayer>> sublayers;
};

struct MemoryPlan {
  PassLimits limits;
  PassShape shape;
  int64_t resident_layers = 0;
  int64_t resident_contexts = 0;  // The other kept contexts are in host memory.
  int64_t weight_bytes = 0;
  int64_t activation_bytes = 0;
  int64_t scratch_bytes = 0;
  int64_t kept_bytes = 0;  // Of one context.

  // On the device.
  int64_t total_bytes() const {
    return weight_bytes + activation_bytes + scratch_bytes + resident_contexts * kept_bytes;
  }
  int64_t host_contexts() const { return limits.kept_contexts - resident_contexts; }
};

// A plan for passes within `limits` in at most `limit` bytes of the device. Kept contexts that do
// not fit there may take `host_limit` bytes of the host's. Throws InputError, with the numbers, if
// there is none.
MemoryPlan plan_memory(const Model& model, const Backend& backend, const PassLimits& limits,
                       int64_t limit, int64_t host_limit = 0);

// Such as "1.50 GiB".
std::string format_bytes(int64_t bytes);

}  // namespace ropesearch
