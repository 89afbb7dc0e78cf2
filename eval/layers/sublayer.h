// What a token mixer or a feed-forward part is given: its memory, and then each chunk of each
// layer.
#pragma once

#include <algorithm>
#include <utility>

#include "eval/model/tensors.h"
#include "kernels/arena.h"

namespace ropesearch {

// All sublayers lay their arrays out in the same memory.
struct Room {
  int64_t length;
  int64_t chunk_rows;
  Dtype operand;
  Arena layer;  // Only for mixers. It keeps its contents from one chunk of a layer to the next.
  Arena step;   // It keeps them during one call of `run`.
  int64_t widest_gated = 0;

  // A row for each token of the sequence.
  Matrix history(int64_t cols) { return layer.matrix(operand, length, cols); }
  // A row for each token of a chunk.
  Matrix operands(int64_t cols) { return step.matrix(operand, chunk_rows, cols); }
  Matrix floats(int64_t cols) { return step.matrix(Dtype::f32, chunk_rows, cols); }
  // The same, for the result of a `gated_linear`.
  Matrix gated(int64_t cols) {
    widest_gated = std::max(widest_gated, cols);
    return operands(cols);
  }
};

// A pass's rotary embedding.
struct PassRotary {
  const Scaling& scaling;
  RotaryAngles angles;
  Matrix table;        // A row for each token.
  Matrix local_table;  // The same, of the layers that keep a base of their own.
};

// One chunk of one layer.
struct LayerStep {
  Backend& device;
  const ModelConfig& config;
  const PassRotary& rotary;
  int64_t layer;
  std::span<const Weight> weights;
  std::span<const Weight> host_weights;  // The same, where the host can read them.
  int64_t first;                         // The position of the first row of `in`.
  Matrix in;                             // Normalised.
  // The sublayer adds its result to this, which is f32. In the last layer a mixer's has only the
  // last rows of `in`, or none.
  Matrix out;

  const LayerKind& kind() const { return config.kinds[layer]; }
  Linear linear(int64_t slot) const { return {weights[slot], weights[slot + 1]}; }
  int64_t end() const { return first + in.rows; }
  int64_t first_out() const { return end() - out.rows; }

  // A buffer, cut to the rows of `in` or of `out`.
  Matrix like_in(Matrix buffer) const { return buffer.slice(0, in.rows); }
  Matrix like_out(Matrix buffer) const { return buffer.slice(0, out.rows); }
  // Of a matrix like `in`, the rows that `out` has.
  Matrix needed(Matrix all) const { return all.slice(in.rows - out.rows, out.rows); }
  // Of a matrix with a row for each token: those of `in`, those of `out`, and all so far.
  Matrix at_in(Matrix history) const { return history.slice(first, in.rows); }
  Matrix at_out(Matrix history) const { return history.slice(first_out(), out.rows); }
  Matrix so_far(Matrix history) const { return history.slice(0, end()); }
};

class Sublayer {
 public:
  virtual ~Sublayer() = default;
  // A layer's chunks come in order.
  virtual void run(const LayerStep& step) const = 0;
};

// What runs all layers of a kind.
std::unique_ptr<Sublayer> make_sublayer(const SublayerKind* kind, const ModelConfig& model,
                                        Room& room);

using MakeSublayer = std::unique_ptr<Sublayer>(const ModelConfig& model, Room& room);
MakeSublayer make_attention, make_latent_attention, make_delta_net, make_lightning, make_mlp,
    make_experts;

template <class T>
void upload(Backend& device, const std::vector<T>& from, T* to) {
  device.upload(std::as_bytes(std::span(from)), reinterpret_cast<std::byte*>(to));
}

}  // namespace ropesearch
