// What a backend's operations take besides their matrices.
#pragma once

#include "kernels/scalar.h"
#include "kernels/tensor.h"

namespace ropesearch {

// y = x * weight^T + bias.
struct Linear {
  Weight weight;
  Weight bias;
  bool transposed = false;  // The weight is stored as [inputs, outputs].
};

// y = x / rms(x) * (gain + gain_offset) + bias, over each group of gain.cols columns.
// Without a gain, y = x.
struct Norm {
  Weight gain;
  Weight bias;
  float epsilon = 0;
  float gain_offset = 0;
  bool centred = false;  // LayerNorm: x first loses its mean.
};

// `clamped` is gpt-oss's: x sigmoid(kClampedSlope x), of an x that is at most kClampLimit. It also
// changes what it multiplies, which is held within that limit of zero and then raised by one.
enum class Activation { silu, gelu, tanh_gelu, sigmoid, identity, clamped };
inline constexpr float kClampLimit = 7;
inline constexpr float kClampedSlope = 1.702F;

// y = activation(gate(x)) * up(x). Without an `up`, y = activation(gate(x)).
struct GatedLinear {
  Linear gate;
  Linear up;
  Activation activation = Activation::silu;
};

// Gives the logits. A cap other than zero turns each x into cap * tanh(x / cap).
struct Head {
  Weight weight;
  float cap = 0;
  Weight bias;
};

struct AttentionShape {
  int64_t heads = 0;
  int64_t kv_heads = 0;  // Query head h reads KV head h / (heads / kv_heads).
  int64_t head_dim = 0;
  int64_t window = 0;         // A query sees keys > query - window. Zero means all earlier keys.
  float scale = 0;            // Multiplies the scores.
  float cap = 0;              // Of the scaled scores, as in Head.
  int64_t own_value_dim = 0;  // The width of a head's values and output, if it is not head_dim.

  int64_t value_dim() const { return own_value_dim > 0 ? own_value_dim : head_dim; }
  int64_t query_width() const { return heads * head_dim; }
  int64_t kv_width() const { return kv_heads * head_dim; }
};

// The largest operands of a pass, from which a backend sizes its scratch memory.
struct PassShape {
  int64_t length = 0;        // Keys, of the context and of its branches.
  int64_t chunk_rows = 0;    // Rows of any one operation; a multiple of kBlockRows.
  int64_t intermediate = 0;  // Outputs of a `gated_linear`.
  int64_t vocabulary = 0;
  AttentionShape attention;
  int64_t index_heads = 0;         // Of a KeyIndex.
  int64_t gradient_rows = 0;       // Of any one operation of the backward pass.
  int64_t quantised_elements = 0;  // Of the largest quantised weight.
};

// What a rotary table is made from. The pointers are into the backend's memory.
struct RotaryAngles {
  const int64_t* positions = nullptr;  // One for each row.
  const double* scaled = nullptr;      // Radians a position, one for each rotary pair.
  const double* unscaled = nullptr;    // The same, for positions below `start_tokens`.
  int64_t start_tokens = 0;
  float attention_factor = 1;
};

// Where each head keeps its rotary pairs: (i, i + pairs), or else (2 i, 2 i + 1), from `first` on.
struct HeadPairs {
  int64_t head_dim = 0;
  int64_t first = 0;
  bool adjacent = false;
};

// A run of columns in each head of a matrix. A stride of zero gives all heads the same run.
struct HeadColumns {
  Matrix matrix;
  int64_t first = 0;
  int64_t stride = 0;
};

// Says of each row of an operation where it lies in its branch. Null for rows of the context.
// Both copies go on to the end of the last block, with the last row repeated.
struct BranchRows {
  const BranchRow* host = nullptr;
  const BranchRow* device = nullptr;

  bool empty() const { return host == nullptr; }
  BranchRows from(int64_t first) const {
    return empty() ? *this : BranchRows{host + first, device + first};
  }
  // `first_row` is where the operation's first row lies among the keys.
  BranchRow at(int64_t index, int64_t first_row) const {
    return empty() ? BranchRow{0, first_row + index, 0} : host[index];
  }
};

// What hides keys from a query, besides their order and the window.
struct KeyMask {
  // Positions are cut into chunks of this length, and a query sees the keys of its own.
  int64_t chunk = 0;
  // If given, the same queries as they meet the chunk before theirs, and all earlier chunks.
  Matrix for_chunk_before;
  Matrix for_earlier_chunks;
  // If given, what `choose_keys` wrote for these queries.
  Matrix chosen;
  // If the queries are of branches. The keys are then whole blocks of the context's, and the
  // branches' own.
  BranchRows branches;
  // If given, a score for each head that takes its share of the softmax, and has no value.
  Weight sinks;

  bool can_fuse() const { return chunk == 0 && chosen.data == nullptr; }
  // The queries for each reach of `seen_keys`, and how many of those have any.
  Matrix queries_for(int reach, Matrix own) const {
    return reach == 0 ? own : reach == 1 ? for_chunk_before : for_earlier_chunks;
  }
  int reaches() const { return for_chunk_before.data == nullptr ? 1 : 3; }
  // For some of the queries. An absent matrix has no columns, and so stays absent.
  KeyMask slice(int64_t first, int64_t count) const {
    return {chunk,
            for_chunk_before.slice(first, count),
            for_earlier_chunks.slice(first, count),
            chosen.slice(first, count),
            branches.from(first),
            sinks};
  }
};

// Key k scores the sum over heads of weights[h] * max(0, queries[h] . keys[k]).
struct KeyIndex {
  Matrix queries;  // They belong to the last rows of `keys`, from a whole block on.
  Matrix weights;  // f32, with a column for each head.
  Matrix keys;     // Of one head.
  int64_t kept = 0;
  BranchRows branches;  // As in KeyMask.
};

// Distinct rows of a matrix, each with a weight. The pointers are into the backend's memory.
struct RowList {
  const int32_t* rows = nullptr;
  const float* weights = nullptr;  // Null means ones.
};

// How an operation that runs along the tokens serves branches. Rows of the context leave a snapshot
// at each branch point, and a branch starts from its point's, or from nothing at position 0.
struct Branching {
  BranchRows rows;
  // Otherwise the rows have the positions from `first_position` on, and each of the points from
  // `first_point` to before `end_point` follows one of them.
  int64_t first_position = 0;
  const int64_t* points = nullptr;  // All of the pass's, ascending, in the backend's memory.
  int64_t first_point = 0;
  int64_t end_point = 0;
  float* snapshots = nullptr;  // One after another, each in the backend's own order.
};

// Channel c of token t becomes activation(sum over i of taps[c][i] * in[t + 1 + i - taps.cols]).
struct Convolution {
  Matrix before;  // The block before the input. It has no rows at the start of a pass.
  Weight taps;
  Activation activation = Activation::silu;
  Branching branching;  // A snapshot is taps.cols - 1 floats for each channel.
};

inline constexpr int64_t kMaxRecurrentKeyDim = 128;

// Linear attention. Each head has a state S, and at each token
//   S *= exp(-rate * softplus(step)),  S += k (v - S^T k)^T sigmoid(strength),  out = S^T q.
// Without `steps` and `strengths`, S *= exp(-rate) and S += k v^T. All matrices are f32.
struct Recurrence {
  int64_t heads = 0;
  int64_t key_heads = 0;  // Head h reads the query and the key h / (heads / key_heads).
  Matrix queries, keys, values;
  Matrix steps, strengths;       // A column for each head.
  const float* rates = nullptr;  // One for each head, in the backend's memory.
  float* state = nullptr;        // Carries S to the next call, in the backend's own order.
  bool fresh = false;            // S starts from zero.
  Branching branching;           // A snapshot is as large as `state`.

  int64_t key_dim() const { return keys.cols / key_heads; }
  int64_t value_dim() const { return values.cols / heads; }
  static int64_t state_floats(int64_t heads, int64_t key_dim, int64_t value_dim) {
    return heads * round_up(key_dim, 8) * round_up(value_dim, 16);
  }
};

}  // namespace ropesearch
