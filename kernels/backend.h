// The operations that the forward and backward passes are written against.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/gradient_operands.h"

namespace ropesearch {

// Owns memory of a backend. It must not outlive the backend.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// A model's weights on the host, grouped by when a pass needs them. Entries may be empty.
struct WeightGroups {
  std::vector<Weight> shared;  // Needed throughout. Entries may be one tensor.
  std::vector<std::vector<Weight>> layers;
  // Holds the entries that are not in the checkpoint as a pass takes them.
  std::vector<std::shared_ptr<const std::vector<std::byte>>> copies;
};

// The same weights as a backend's operations take them.
class WeightStore {
 public:
  virtual ~WeightStore() = default;
  virtual std::span<const Weight> shared() const = 0;
  // Valid until the next call. A pass asks for the layers in order, and then perhaps in reverse
  // from the last, so the next can be prefetched.
  virtual std::span<const Weight> layer(int64_t index) = 0;
};

// One worker's device. One thread uses it at a time, though not always the same thread.
// Operations run in the order issued and may be asynchronous; they allocate no device memory.
// "Operand" matrices have operand_dtype(); the residual stream and the rotary table are f32.
class Backend {
 public:
  virtual ~Backend() = default;

  // The kind of device, such as "cpu" or "NVIDIA H100 80GB HBM3".
  virtual std::string name() const = 0;
  // The precision of the products' inputs. Sums are always fp32.
  virtual Dtype dtype() const = 0;
  virtual Dtype operand_dtype() const = 0;
  // "tiled" or "fused": what `attend` runs. It is tiled unless KeyMask::can_fuse.
  virtual std::string attention_path() const = 0;

  // Memory. The two predictions are exactly what `load` and `reserve` go on to allocate.
  virtual int64_t free_bytes() const = 0;
  virtual int64_t preferred_chunk_rows() const = 0;
  virtual int64_t weight_bytes(const WeightGroups& weights, int64_t resident_layers) const = 0;
  virtual int64_t scratch_bytes(const PassShape& shape) const = 0;
  virtual Buffer allocate(int64_t bytes) = 0;
  // Host memory that `upload` and `download` reach at their best speed.
  virtual Buffer allocate_pinned(int64_t bytes) = 0;
  // Layers from `resident_layers` on are streamed from the host in every pass.
  virtual std::unique_ptr<WeightStore> load(const WeightGroups& weights,
                                            int64_t resident_layers) = 0;
  virtual void reserve(const PassShape& shape) = 0;

  // Transfers. The host memory may be reused on return, and reads wait for all earlier work.
  virtual void upload(std::span<const std::byte> from, std::byte* to) = 0;
  virtual void download(const std::byte* from, std::span<std::byte> to) = 0;
  // Within the backend's memory. The two must not overlap.
  virtual void copy(const std::byte* from, std::byte* to, int64_t bytes) = 0;
  // Whole matrices from and to row-major floats, for checks.
  virtual void write(std::span<const float> from, Matrix to) = 0;
  virtual std::vector<float> read(Matrix from) = 0;

  // Row r of `residual` becomes row tokens[r] of the table, times `scale`.
  virtual void embed(const Weight& table, float scale, const Token* tokens, Matrix residual) = 0;
  // A row is the cosines of all pairs and then the sines, each times the attention factor.
  virtual void rotary_table(const RotaryAngles& angles, Matrix table) = 0;
  // In these two and in `linear`, `out` may also be f32. A norm reads either, and may work in
  // place.
  virtual void normalise(Matrix in, const Norm& norm, Matrix out) = 0;
  virtual void add_normalised(Matrix in, const Norm& norm, Matrix residual) = 0;
  virtual void linear(Matrix in, const Linear& linear, Matrix out) = 0;
  // residual += linear(in).
  virtual void add_linear(Matrix in, const Linear& linear, Matrix residual) = 0;
  virtual void gated_linear(Matrix in, const GatedLinear& layer, Matrix out) = 0;
  // Turns table.cols / 2 pairs in each head of `x`, in place.
  virtual void rotate(Matrix table, const HeadPairs& pairs, Matrix x) = 0;
  // Causal attention. The queries belong to the last rows of `keys`, from a whole block on.
  void attend(const AttentionShape& shape, const KeyMask& mask, Matrix queries, Matrix keys,
              Matrix values, Matrix out) {
    attend(shape, mask, queries, keys, values, out, {});
  }
  // For branches it can also write each head's log-sum-exp, in f32 and in the backend's own units.
  virtual void attend(const AttentionShape& shape, const KeyMask& mask, Matrix queries, Matrix keys,
                      Matrix values, Matrix out, Matrix log_sums) = 0;
  // nll[r] = -log softmax(head(in[r]))[targets[r]], without holding all the logits.
  // Unless `choices` is null, choices[r] is the first token with the largest logit. A float holds
  // every id up to 2^24.
  virtual void cross_entropy(Matrix in, const Head& head, const Token* targets, float* nll,
                             float* choices) = 0;

  // The matrices of these five may be operands or f32.
  // x *= factor. Zero clears x, whatever it held.
  virtual void scale(float factor, Matrix x) = 0;
  // Multiplies each head's columns by its gain. The gains are on the host.
  virtual void scale_heads(std::span<const float> gains, Matrix x) = 0;
  // x *= activation(by), where `by` has one column or as many as x.
  virtual void multiply(Matrix by, Activation activation, Matrix x) = 0;
  virtual void copy_columns(int64_t heads, int64_t width, const HeadColumns& from,
                            const HeadColumns& to) = 0;
  virtual void convolve(Matrix in, const Convolution& convolution, Matrix out) = 0;

  // out[i] = weights[i] * in[rows[i]].
  virtual void gather_rows(Matrix in, const RowList& list, Matrix out) = 0;
  // residual[rows[i]] += weights[i] * in[i].
  virtual void add_rows(Matrix in, const RowList& list, Matrix residual) = 0;
  // chosen[q][k] is 1 for the query's `kept` best of the keys that it sees, and else 0. Of equals,
  // later keys win. `chosen` is f32, with the keys' rows rounded up to whole blocks as its columns.
  virtual void choose_keys(const KeyIndex& index, Matrix chosen) = 0;
  virtual void recur(const Recurrence& recurrence, Matrix out) = 0;

  // The backward pass. Where nothing else is said, a matrix may be an operand or f32.
  virtual void classify(const Classification& classification) = 0;
  // The mask has one reach.
  virtual void attend_backward(const AttentionShape& shape, const KeyMask& mask,
                               const AttentionGradients& gradients) = 0;
  // The norm has a gain. `d_in` may be `d_out`.
  virtual void normalise_backward(Matrix in, const Norm& norm, Matrix d_out, Matrix d_in) = 0;
  // For out = activation(gates) * ups: replaces each of the two by its gradient. `ups` may be
  // absent.
  virtual void gate_backward(Matrix d_out, Activation activation, Matrix gates, Matrix ups) = 0;
  // Adds a run of out.cols columns from each head to `out`.
  virtual void add_heads(int64_t heads, const HeadColumns& from, Matrix out) = 0;
  // The sums of a * b along each row, into one column of f32.
  virtual void row_products(Matrix a, Matrix b, Matrix sums) = 0;
  // The same down each column. The matrices are no wider than attention's queries or its output.
  virtual std::vector<float> column_products(Matrix a, Matrix b) = 0;
};

}  // namespace ropesearch
