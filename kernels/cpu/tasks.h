// The CPU kernels as single-threaded tasks, compiled once for each Highway target.
//
// A block of activations is stored as [column][kBlockRows] floats, so tokens lie along the vector
// lanes. Norms, softmaxes and log-sum-exps then need no reduction across lanes, and every product
// reads its activations already packed. A token's result depends on no other lane, and so not on
// how the work was cut into tasks.
#pragma once

#include "kernels/gradient_operands.h"

namespace ropesearch::cpu {

// The most blocks that one product task takes: their columns should stay in the L2 cache.
inline constexpr int64_t kGroupBlocks = 4;

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t size() const { return end - begin; }
};

// A softmax's denominator over part of the vocabulary, for one block, as sum * e^max.
struct PartialSoftmax {
  float max[kBlockRows];
  float sum[kBlockRows];
  float choice[kBlockRows];  // The token that has the maximum.
};

inline float* block_of(Matrix matrix, int64_t block) {
  return reinterpret_cast<float*>(matrix.data) + block * kBlockRows * matrix.cols;
}

inline float& element(Matrix matrix, int64_t row, int64_t col) {
  return block_of(matrix, row / kBlockRows)[col * kBlockRows + row % kBlockRows];
}

// One block of queries, which belongs to the last block of `keys`, for the heads of one KV head.
struct AttentionBlock {
  const AttentionShape& shape;
  KeyMask mask;
  int64_t kv_head = 0;
  Matrix queries, keys, values;
};

// Of one head's softmax over some of the keys, for a block. A group's heads have theirs together.
inline int64_t head_state_floats(const AttentionShape& shape) {
  return (shape.head_dim + shape.value_dim() + 2) * kBlockRows;
}

// The tasks that depend on the dtype. `in` has at most kGroupBlocks blocks.
struct ProductTasks {
  void (*linear)(Matrix in, const Linear& linear, Range outputs, bool add, Matrix out);
  void (*gated_linear)(Matrix in, const GatedLinear& layer, Range outputs, Matrix out);
  // Writes a partial for each block, and logits[row] where the row's target is among `outputs`.
  void (*softmax)(Matrix in, const Head& head, Range outputs, const Token* targets, float* logits,
                  PartialSoftmax* partials);
  // Gives the states over these keys of the context or, if there are none, over the rows' own.
  void (*attend)(const AttentionBlock& block, KeyRange context, float* states);
  void (*merge_states)(const AttentionShape& shape, float* more, float* total);
  void (*write_attended)(const AttentionShape& shape, int64_t kv_head, float* states, Matrix out,
                         Matrix log_sums);
  // One block of queries, which belongs to the last block of `keys`.
  void (*score_keys)(const KeyIndex& index, Matrix scores);
  // One head's block of queries, and one KV head's block of `d_keys`, from `row` on.
  void (*query_gradients)(const AttentionShape& shape, const KeyMask& mask,
                          const AttentionGradients& all, int64_t head, int64_t row);
  void (*key_gradients)(const AttentionShape& shape, const KeyMask& mask,
                        const AttentionGradients& all, int64_t kv_head, int64_t row);
};

struct Tasks {
  ProductTasks f32;
  // Null unless the target is AVX-512.
  ProductTasks bf16;
  ProductTasks amx;
  // These take one block.
  void (*embed)(const Weight& table, float scale, const Token* tokens, Matrix residual);
  void (*rotary_table)(const RotaryAngles& angles, Matrix table);
  void (*normalise)(Matrix in, const Norm& norm, bool add, Matrix out);
  void (*rotate)(Matrix table, const HeadPairs& pairs, Matrix x);
  void (*multiply)(Matrix by, Activation activation, Matrix x);
  void (*convolve)(Matrix in, const Convolution& convolution, Matrix out);
  void (*normalise_backward)(Matrix in, const Norm& norm, Matrix d_out, Matrix d_in);
  void (*gate_backward)(Matrix d_out, Activation activation, Matrix gates, Matrix ups);
  void (*classify)(const Classification& all, int64_t first_row);
  // All rows of one head.
  void (*recur)(const Recurrence& recurrence, int64_t head, Matrix out);
  // Runs nothing but multiply-adds in registers, and returns the FLOPs done.
  double (*spin)(int64_t rounds);
};

// The tasks for the best target that this CPU supports.
const Tasks& tasks();

}  // namespace ropesearch::cpu
