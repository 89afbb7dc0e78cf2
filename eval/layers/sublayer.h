// What a token mixer or a feed-forward part is given: its memory, and then each chunk of each
// layer.
#pragma once

#include <algorithm>
#include <utility>

#include "eval/model/tensors.h"
#include "kernels/arena.h"

namespace ropesearch {

// All sublayers lay their arrays out in the same memory.
struct Allocator {
  int64_t rows;  // Of the context and its branches together.
  int64_t chunk_rows;
  int64_t branch_points;
  int64_t kept_rows;  // Of a context that is kept, or zero if none is.
  int64_t gradient_rows;
  Dtype operand;
  // Only for mixers. It keeps its contents from one chunk of a layer to the next and, in a model
  // that shares keys, from one of the mixer's layers to the next.
  Arena layer;
  Arena step;  // It keeps them during one call of `run` or `backward`.
  int64_t widest_gated = 0;

  // A row for each of the pass's.
  Matrix history(int64_t cols) { return layer.matrix(operand, rows, cols); }
  // A row for each token of a kept context.
  Matrix kept_history(int64_t cols) { return layer.matrix(operand, kept_rows, cols); }
  // So many floats for each branch point.
  float* snapshots(int64_t floats) { return layer.array<float>(branch_points * floats); }
  // A row for each token of a chunk.
  Matrix operands(int64_t cols) { return step.matrix(operand, chunk_rows, cols); }
  Matrix floats(int64_t cols) { return step.matrix(Dtype::f32, chunk_rows, cols); }
  // The same, for the result of a `gated_linear`.
  Matrix gated(int64_t cols) {
    widest_gated = std::max(widest_gated, cols);
    return operands(cols);
  }
  // A row for each of the branches' in a pass with a gradient.
  Matrix gradient_operands(int64_t cols) { return step.matrix(operand, gradient_rows, cols); }
  Matrix gradient_floats(int64_t cols) { return step.matrix(Dtype::f32, gradient_rows, cols); }
  // The same, for what a mixer carries from one of its layers to another.
  Matrix carried_floats(int64_t cols) { return layer.matrix(Dtype::f32, gradient_rows, cols); }
};

// A pass's rotary embedding.
struct PassRotary {
  const Scaling& scaling;
  RotaryAngles angles;
  Matrix table;        // A row for each of the pass's.
  Matrix local_table;  // The same, of the layers that keep a base of their own.
};

// A pass's rows: the context's, whose numbers are their positions, and then its branches', packed.
struct PassRows {
  int64_t context = 0;  // Whole blocks, if it has branches or is kept.
  BranchRows branches;
  std::span<const int64_t> points;  // Where branches may start.
  const int64_t* device_points = nullptr;
  bool keeping = false;  // The context is being read in order to be kept.
  const Token *context_tokens = nullptr, *branch_tokens = nullptr;  // In the backend's memory.

  const Token* tokens_from(int64_t row) const {
    return row < context ? context_tokens + row : branch_tokens + (row - context);
  }
  // Empty for a row of the context.
  BranchRows branches_from(int64_t row) const {
    return row < context ? BranchRows{} : branches.from(row - context);
  }
  int64_t position(int64_t row) const {
    return row < context || branches.empty() ? row : branches.host[row - context].position;
  }
};

enum LayerPart { kMixer, kFeedForward, kOwnEmbedding, kLayerParts };

// What a layer's backward pass cannot cheaply compute again, with a row for each of the branches'.
struct LayerTape {
  // By LayerPart: the residual that it read, and its result where a norm follows.
  Matrix inputs[kLayerParts], results[kLayerParts];
  Matrix attended, log_sums;  // As `attend` wrote them.
};

// One chunk of one layer. Its rows are all the context's, or all of branches.
struct LayerStep {
  Backend& device;
  const ModelConfig& config;
  const PassRotary& rotary;
  const PassRows& rows;
  int64_t layer;
  std::span<const Weight> weights;
  std::span<const Weight> host_weights;  // The same, where the host can read them.
  std::span<const Weight> shared;
  int64_t first;  // Which of the pass's rows `in` begins with.
  Matrix in;      // Normalised.
  // The sublayer adds its result to this, which is f32. In the last layer a mixer's has only the
  // last rows of `in`, or none.
  Matrix out;
  const LayerTape* tape = nullptr;  // Only for the branches of a pass with a gradient.
  Matrix to_route;                  // If given, what a router reads in place of `in`.

  const LayerKind& kind() const { return config.kinds[layer]; }
  Linear linear(int64_t slot) const { return {weights[slot], weights[slot + 1]}; }
  GatedLinear gated_linear() const { return {linear(kGate), linear(kUp), config.activation}; }
  int64_t end() const { return first + in.rows; }
  int64_t first_out() const { return end() - out.rows; }

  // A buffer, cut to the rows of `in` or of `out`.
  Matrix like_in(Matrix buffer) const { return buffer.slice(0, in.rows); }
  Matrix like_out(Matrix buffer) const { return buffer.slice(0, out.rows); }
  // Of a matrix like `in`, the rows that `out` has.
  Matrix needed(Matrix all) const { return all.slice(in.rows - out.rows, out.rows); }
  // Of a matrix with a row for each of the pass's: those of `in`, those of `out`, and all so far.
  Matrix at_in(Matrix history) const { return history.slice(first, in.rows); }
  Matrix at_out(Matrix history) const { return history.slice(first_out(), out.rows); }
  Matrix so_far(Matrix history) const { return history.slice(0, end()); }

  // Each does nothing under a scaling with no gains.
  void gain_queries(Matrix queries) const { gain(rotary.scaling.gains.query, queries); }
  void gain_outputs(Matrix attended) const { gain(rotary.scaling.gains.output, attended); }
  void gain(std::span<const float> all, Matrix x) const {
    const int64_t heads = config.attention.heads;
    if (!all.empty()) device.scale_heads(all.subspan(layer * heads, heads), x);
  }

  // Copy a chunk to a `kept_history` if the context is being kept, and back from it.
  void keep(Matrix chunk, Matrix kept) const {
    if (rows.keeping) device.copy(chunk.data, at_in(kept).data, chunk.bytes());
  }
  void recall(Matrix kept, Matrix chunk) const {
    device.copy(at_in(kept).data, chunk.data, chunk.bytes());
  }
  // Copies a chunk to a matrix like it, if the pass has a gradient.
  void record(Matrix chunk, Matrix copy) const {
    if (tape != nullptr) device.copy(chunk.data, copy.data, chunk.bytes());
  }
  // For so many of the step's queries, from its `row`th on.
  Matrix log_sums(int64_t row, int64_t count) const {
    return tape == nullptr ? Matrix{} : tape->log_sums.slice(row, count);
  }
};

// Rotary tables with a row for each of the branches', and AttentionGradients' times.
struct BackwardTurns {
  Matrix back, local_back;  // The transposes of the pass's.
  Matrix quarter;           // It turns every pair by a right angle.
  float* times = nullptr;
};

// Gradients, summed over the layers so far. All but the first are for logarithms.
struct ScalingSums {
  std::vector<double> frequencies;  // For each pair's radians in a unit of time.
  double attention_factor = 0;
  std::vector<double> query_gains, output_gains;
};

// All the branches' rows of one layer. The sublayer adds the gradient of `in` to `out`.
struct BackwardStep : LayerStep {
  Matrix d_result;  // An operand.
  const BackwardTurns& turns;
  ScalingSums& sums;
  Matrix d_to_route;  // It takes the gradient of `to_route`, as `out` does that of `in`.

  // Takes the f32 gradient of a projection of `in` back through it, by way of an operand like it.
  void add_input(Matrix d_projected, Matrix operand, int64_t slot) const {
    device.copy_columns(1, operand.cols, {d_projected}, {operand});
    device.add_linear(operand, back_through(linear(slot)), out);
  }
};

// LayerPart of a sublayer's memory.
struct Region {
  Region(Matrix history, int64_t rows)
      : data(history.data), bytes(history.slice(0, rows).bytes()) {}
  Region(float* floats, int64_t count)
      : data(reinterpret_cast<std::byte*>(floats)), bytes(count * size_of(Dtype::f32)) {}

  std::byte* data;
  int64_t bytes;
};

class Sublayer {
 public:
  virtual ~Sublayer() = default;
  // A layer's chunks come in order.
  virtual void run(const LayerStep& step) const = 0;

  // All that branches need of a context with so many rows and branch points, once it has been read.
  // No key in it is rotated.
  virtual std::vector<Region> kept(int64_t /*rows*/, int64_t /*points*/) const { return {}; }
  // Stands in for `run` on a chunk of a context whose regions have been put back. It does not read
  // `in`.
  virtual void recall(const LayerStep& /*step*/) const {}

  // The context has been recalled. Only the kinds that `has_gradients` allows implement it.
  virtual void backward(const BackwardStep& /*step*/) const {
    throw std::logic_error("a layer with no backward pass");
  }
};

// What runs all layers of a kind.
std::unique_ptr<Sublayer> make_sublayer(const SublayerKind* kind, const ModelConfig& model,
                                        Allocator& allocator);

using MakeSublayer = std::unique_ptr<Sublayer>(const ModelConfig& model, Allocator& allocator);
MakeSublayer make_attention, make_local_attention, make_latent_attention, make_delta_net,
    make_lightning, make_mlp, make_experts, make_mlp_beside_experts, make_layer_embedding;

template <class T>
void upload(Backend& device, const std::vector<T>& from, T* to) {
  if (!from.empty())
    device.upload(std::as_bytes(std::span(from)), reinterpret_cast<std::byte*>(to));
}

inline std::vector<float> download(Backend& device, const float* from, int64_t count) {
  std::vector<float> values(count);
  device.download(reinterpret_cast<const std::byte*>(from),
                  std::as_writable_bytes(std::span(values)));
  return values;
}

}  // namespace ropesearch
