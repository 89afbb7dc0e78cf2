// Where a pass keeps its activations, and the largest chunk and most weights that fit a device.
#pragma once

#include <map>

#include "eval/layers/sublayer.h"
#include "eval/model/model.h"
#include "eval/pass/request.h"

namespace ropesearch {

// The activations of a pass, carved from one allocation, and the sublayers that work in it. All of
// it is linear in the length.
struct Workspace {
  // With a null `memory`, only the two sizes mean anything.
  Workspace(const ModelConfig& config, const PassShape& shape, Dtype operand, std::byte* memory);

  int64_t bytes = 0;
  int64_t widest_gated = 0;
  // A row for each token.
  Matrix residual, rotary_table;
  Matrix local_table;  // It has no columns unless some layers keep a base of their own.
  Token* tokens;
  int64_t* positions;
  float* nll;
  float* choices;
  // A row for each token of a chunk. The last two have columns only where the family needs them.
  Matrix normed;
  Matrix normed_beside;  // The feed-forward part's input, under a parallel residual.
  Matrix branch;         // What a norm still has to see, before it joins the residual.
  double* frequencies;   // Scaled, unscaled and local.
  std::map<const SublayerKind*, std::unique_ptr<Sublayer>> sublayers;
};

struct MemoryPlan {
  PassShape shape;
  int64_t resident_layers = 0;
  int64_t weight_bytes = 0;
  int64_t activation_bytes = 0;
  int64_t scratch_bytes = 0;

  int64_t total_bytes() const { return weight_bytes + activation_bytes + scratch_bytes; }
};

// A plan for sequences of up to `length` tokens in at most `limit` bytes. Throws InputError, with
// the numbers, if there is none.
MemoryPlan plan_memory(const Model& model, const Backend& backend, int64_t length, int64_t limit);

// Such as "1.50 GiB".
std::string format_bytes(int64_t bytes);

}  // namespace ropesearch
