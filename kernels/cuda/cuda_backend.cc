#include "kernels/cuda/cuda_backend.h"

#include <algorithm>

#include "kernels/arena.h"
#include "kernels/convert.h"
#include "kernels/cpu/host_memory.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_gradients.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/weight_store.h"

namespace ropesearch::cuda {
namespace {

// cuBLAS and cuDNN give a multiprocessor this many rows at a time. A chunk with one such tile for
// each of them leaves none idle in the last wave, whatever the model's widths.
constexpr int64_t kRowsPerMultiprocessor = 128;

struct LogitScratch {
  LogitScratch(Arena& scratch, int64_t rows, int64_t vocabulary, const Tiles& tiles)
      : logits(view_of(scratch.matrix(
            Dtype::f32, rows, std::min(tiles.vocabulary, round_up(vocabulary, kBlockRows))))),
        maxima(scratch.array<float>(rows)),
        sums(scratch.array<float>(rows)) {}

  View logits;
  float* maxima;
  float* sums;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::shared_ptr<Device> device, const Settings& settings)
      : device_(std::move(device)), settings_(settings) {}

  std::string name() const override { return device_->name(); }
  Dtype dtype() const override { return settings_.dtype; }
  Dtype operand_dtype() const override { return settings_.dtype; }
  std::string attention_path() const override { return settings_.fused ? "fused" : "tiled"; }

  int64_t free_bytes() const override {
    const SharedMemory shared = device_->shared_memory();
    return device_->free_bytes() + (shared.with_host ? reclaimable_bytes(shared.numa_node) : 0);
  }

  int64_t preferred_chunk_rows() const override {
    return device_->multiprocessors() * kRowsPerMultiprocessor;
  }

  int64_t weight_bytes(const WeightGroups& weights, int64_t resident_layers) const override {
    return cuda::weight_bytes(weights, resident_layers, dtype());
  }

  // Operations run one after another, so they share the memory.
  int64_t scratch_bytes(const PassShape& shape) const override {
    Arena gate;
    gate.matrix(dtype(), shape.chunk_rows, shape.intermediate);
    Arena logits;
    LogitScratch(logits, shape.chunk_rows, shape.vocabulary, settings_.tiles);
    Arena attention;
    AttentionScratch(attention, shape, settings_);  // Also if fused: any pass may have a mask.
    Arena index;
    IndexScratch(index, shape, settings_);
    Arena backward;
    AttentionGradientScratch(backward, shape, settings_);
    Arena columns;
    if (const AttentionShape& heads = shape.attention; shape.gradient_rows > 0)
      columns.array<float>(heads.heads * std::max(heads.head_dim, heads.value_dim()));
    return expanded_bytes(shape) + std::max({gate.bytes(), logits.bytes(), attention.bytes(),
                                             index.bytes(), backward.bytes(), columns.bytes()});
  }

  Buffer allocate(int64_t bytes) override { return device_->allocate(bytes); }

  Buffer allocate_pinned(int64_t bytes) override { return device_->allocate_pinned(bytes); }

  std::unique_ptr<WeightStore> load(const WeightGroups& weights, int64_t resident_layers) override {
    return load_weights(*device_, weights, resident_layers, dtype());
  }

  void reserve(const PassShape& shape) override {
    scratch_memory_.reset();
    scratch_ = expanded_ = Arena{nullptr, 0};
    const int64_t bytes = scratch_bytes(shape);
    scratch_memory_ = allocate(bytes);
    scratch_ = Arena{scratch_memory_.get(), bytes};
    expanded_ = Arena{scratch_.take(expanded_bytes(shape)), expanded_bytes(shape)};
    reserved_ = shape;
  }

  void upload(std::span<const std::byte> from, std::byte* to) override {
    device_->upload(from.data(), to, std::ssize(from));
  }

  void download(const std::byte* from, std::span<std::byte> to) override {
    device_->download(from, to.data(), std::ssize(to));
  }

  void copy(const std::byte* from, std::byte* to, int64_t bytes) override {
    device_->copy(from, to, bytes);
  }

  void write(std::span<const float> from, Matrix to) override {
    std::vector<std::byte> stored(from.size() * size_of(to.dtype));
    convert(from.data(), Dtype::f32, stored.data(), to.dtype, std::ssize(from));
    upload(stored, to.data);
  }

  std::vector<float> read(Matrix from) override {
    std::vector<float> values(from.rows * from.cols);
    std::vector<std::byte> stored(values.size() * size_of(from.dtype));
    download(from.data, stored);
    convert(stored.data(), from.dtype, values.data(), Dtype::f32, std::ssize(values));
    return values;
  }

  void embed(const Weight& table, float scale, const Token* tokens, Matrix residual) override {
    if (table.quantised()) {
      return device_->launch(Expand{grid_of(residual), *table.quantisation, table.stored, 0, tokens,
                                    scale, view_of(residual)});
    }
    device_->launch(Embed{grid_of(residual), view_of(table), scale, tokens, view_of(residual)});
  }

  void rotary_table(const RotaryAngles& angles, Matrix table) override {
    device_->launch(RotaryTable{{table.rows, table.cols / 2}, angles, view_of(table)});
  }

  void normalise(Matrix in, const Norm& norm, Matrix out) override {
    if (!norm.gain.empty()) return device_->launch(norm_kernel(in, norm, false, out));
    device_->launch(Copy{grid_of(out), view_of(in), false, view_of(out)});
  }

  void add_normalised(Matrix in, const Norm& norm, Matrix residual) override {
    device_->launch(norm_kernel(in, norm, true, residual));
  }

  void linear(Matrix in, const Linear& linear, Matrix out) override {
    project(in, linear, false, view_of(out));
  }

  void add_linear(Matrix in, const Linear& linear, Matrix residual) override {
    project(in, linear, true, view_of(residual));
  }

  void gated_linear(Matrix in, const GatedLinear& layer, Matrix out) override {
    const View gates = view_of(Arena(scratch_).matrix(dtype(), out.rows, out.cols));
    const bool gated = !layer.up.weight.empty();
    project(in, layer.gate, false, gates);
    if (gated) project(in, layer.up, false, view_of(out));
    device_->launch(Gate{grid_of(out), gates, layer.activation, gated, view_of(out)});
  }

  void rotate(Matrix table, const HeadPairs& pairs, Matrix x) override {
    const int64_t heads = x.cols / pairs.head_dim;
    const View each = view_of(x, pairs.first, pairs.head_dim);
    if (pairs.adjacent) {
      device_->launch(RotateAdjacent{{x.rows * heads, table.cols}, heads, view_of(table), each});
    } else {
      device_->launch(Rotate{{x.rows * heads, table.cols / 2}, heads, view_of(table), each});
    }
  }

  void attend(const AttentionShape& shape, const KeyMask& mask, Matrix queries, Matrix keys,
              Matrix values, Matrix out, Matrix log_sums) override {
    const AttentionOperands operands{queries, keys, values, out, mask, log_sums};
    const bool fused = settings_.fused && mask.can_fuse();
    if (fused && mask.branches.empty() && mask.sinks.empty())
      return attend_fused(*device_, shape, operands);
    Arena scratch = scratch_;
    attend_tiled(*device_, shape, operands,
                 {scratch, {reserved_.length, reserved_.chunk_rows, 0, 0, shape}, settings_},
                 fused);
  }

  void cross_entropy(Matrix in, const Head& capped, const Token* targets, float* nll,
                     float* choices) override {
    const auto& [head, cap, bias] = capped;
    Arena scratch = scratch_;
    const auto [logits, maxima, sums] = LogitScratch(scratch, in.rows, head.rows, settings_.tiles);
    for (int64_t token = 0; token < head.rows; token += logits.stride) {
      const int64_t count = std::min(logits.stride, head.rows - token);
      const Weight biases =
          bias.empty() ? bias
                       : Weight{bias.data + token * size_of(bias.dtype), bias.dtype, 1, count};
      project(in, {head.slice(token, count), biases}, false, logits);
      if (cap > 0) device_->launch(SoftCap{{in.rows, count}, cap, logits});
      if (choices != nullptr) {
        device_->launch(
            ChoiceTile{{in.rows, count}, logits, token, {maxima, sums, token == 0}, choices});
      }
      device_->launch(CrossEntropyTile{.grid = {in.rows, count},
                                       .logits = logits,
                                       .first_token = token,
                                       .last_tile = token + count == head.rows,
                                       .targets = targets,
                                       .running = {maxima, sums, token == 0},
                                       .nll = nll});
    }
  }

  void scale(float factor, Matrix x) override {
    if (factor == 0) return device_->zero(x.data, x.bytes());
    device_->launch(Scale{grid_of(x), factor, view_of(x)});
  }

  void scale_heads(std::span<const float> gains, Matrix x) override {
    const int64_t width = x.cols / std::ssize(gains);
    for (int64_t first = 0; first < std::ssize(gains); first += ScaleHeads::kMostHeads) {
      const int64_t heads = std::min(ScaleHeads::kMostHeads, std::ssize(gains) - first);
      ScaleHeads kernel{{x.rows * heads, width}, heads, view_of(x, first * width, x.cols)};
      std::copy_n(gains.begin() + first, heads, kernel.gains);
      device_->launch(kernel);
    }
  }

  void multiply(Matrix by, Activation activation, Matrix x) override {
    if (by.cols == 1) {
      return device_->launch(GateRows{grid_of(x), view_of(by), activation, view_of(x)});
    }
    device_->launch(Gate{grid_of(x), view_of(by), activation, true, view_of(x)});
  }

  void copy_columns(int64_t heads, int64_t width, const HeadColumns& from,
                    const HeadColumns& to) override {
    device_->launch(CopyColumns{.grid = {to.matrix.rows * heads, width},
                                .heads = heads,
                                .in = view_of(from.matrix, from.first, from.matrix.cols),
                                .in_stride = from.stride,
                                .out = view_of(to.matrix, to.first, to.matrix.cols),
                                .out_stride = to.stride});
  }

  void convolve(Matrix in, const Convolution& convolution, Matrix out) override {
    const auto& [before, taps, activation, branching] = convolution;
    const ConvolutionInputs inputs{before.rows > 0 ? view_of(before) : View{}, view_of(in),
                                   taps.cols, branching};
    device_->launch(Convolve{grid_of(out), inputs, view_of(taps), activation, view_of(out)});
    const int64_t rows = (branching.end_point - branching.first_point) * (taps.cols - 1);
    if (rows > 0) device_->launch(SnapshotInputs{{rows, in.cols}, inputs});
  }

  void gather_rows(Matrix in, const RowList& list, Matrix out) override {
    device_->launch(MoveRows{grid_of(out), view_of(in), list, false, view_of(out)});
  }

  void add_rows(Matrix in, const RowList& list, Matrix residual) override {
    device_->launch(MoveRows{grid_of(in), view_of(in), list, true, view_of(residual)});
  }

  void choose_keys(const KeyIndex& index, Matrix chosen) override {
    Arena scratch = scratch_;
    cuda::choose_keys(*device_, index, chosen, {scratch, reserved_, settings_});
  }

  void recur(const Recurrence& recurrence, Matrix out) override {
    const int64_t floats =
        Recurrence::state_floats(recurrence.heads, recurrence.key_dim(), recurrence.value_dim());
    device_->launch(Recur{{out.cols, 1}, recurrence, floats, out});
  }

  void classify(const Classification& all) override {
    const Grid grid = grid_of(all.logits);
    for (const Matrix& logits : {all.logits, all.reference}) {
      if (all.cap > 0 && logits.cols > 0) device_->launch(SoftCap{grid, all.cap, view_of(logits)});
    }
    device_->launch(Classify{grid, view_of(all.logits), view_if_any(all.reference), all.cap,
                             all.targets, all.nll, all.choices, all.divergences,
                             view_if_any(all.d_logits), all.loss_weights, all.divergence_weights});
  }

  void attend_backward(const AttentionShape& shape, const KeyMask& mask,
                       const AttentionGradients& gradients) override {
    Arena scratch = scratch_;
    PassShape largest = reserved_;
    largest.attention = shape;
    cuda::attend_backward(*device_, shape, mask, gradients, {scratch, largest, settings_});
  }

  void normalise_backward(Matrix in, const Norm& norm, Matrix d_out, Matrix d_in) override {
    const Normalise forward = norm_kernel(in, norm, false, d_in);
    device_->launch(NormaliseBackward{forward.grid, forward, view_of(d_out, 0, norm.gain.cols)});
  }

  void gate_backward(Matrix d_out, Activation activation, Matrix gates, Matrix ups) override {
    device_->launch(
        GateBackward{grid_of(gates), view_of(d_out), activation, view_of(gates), view_if_any(ups)});
  }

  void add_heads(int64_t heads, const HeadColumns& from, Matrix out) override {
    device_->launch(AddHeads{grid_of(out), heads,
                             view_of(from.matrix, from.first, from.matrix.cols), from.stride,
                             view_of(out)});
  }

  void row_products(Matrix a, Matrix b, Matrix sums) override {
    device_->launch(
        RowProducts{grid_of(a), view_of(a), view_of(b), reinterpret_cast<float*>(sums.data)});
  }

  std::vector<float> column_products(Matrix a, Matrix b) override {
    const Matrix sums{Arena(scratch_).take(a.cols * size_of(Dtype::f32)), Dtype::f32, 1, a.cols};
    device_->launch(ColumnProducts{
        {grid_of(a).packs(), a.rows}, grid_of(a), view_of(a), view_of(b), view_of(sums)});
    return read(sums);
  }

 private:
  static Grid grid_of(const Matrix& matrix) { return {matrix.rows, matrix.cols}; }
  static View view_if_any(const Matrix& matrix) {
    return matrix.cols > 0 ? view_of(matrix) : View{};
  }

  static Normalise norm_kernel(Matrix in, const Norm& norm, bool add, Matrix out) {
    const int64_t width = norm.gain.cols;
    return {.grid = {in.rows * (in.cols / width), width},
            .in = {in.data, in.dtype, width},
            .gain = view_of(norm.gain),
            .bias = view_of(norm.bias),
            .epsilon = norm.epsilon,
            .gain_offset = norm.gain_offset,
            .centred = norm.centred,
            .add = add,
            .out = {out.data, out.dtype, width}};
  }

  // A product runs inside other operations, so this memory is its own.
  int64_t expanded_bytes(const PassShape& shape) const {
    const int64_t elements = std::min(shape.quantised_elements, settings_.tiles.expanded);
    return round_up(elements * size_of(dtype()), kAlignment);
  }

  // The part of a quantised weight that gives these outputs. It is valid until the next.
  Weight expand(const Linear& linear, int64_t first, int64_t count) {
    const Weight part = linear.transposed ? linear.weight : linear.weight.slice(first, count);
    const int64_t cols = linear.transposed ? count : part.cols;
    std::byte* tile = Arena(expanded_).take(part.rows * cols * size_of(dtype()));
    device_->launch(Expand{{part.rows, cols},
                           *part.quantisation,
                           part.stored,
                           linear.transposed ? first : 0,
                           nullptr,
                           1,
                           {tile, dtype(), cols}});
    return {tile, dtype(), part.rows, cols};
  }

  // The bias goes first, so that the sum is rounded once.
  void project(Matrix in, const Linear& linear, bool add, const View& out) {
    const auto& [weight, bias, transposed] = linear;
    const int64_t outputs = transposed ? weight.cols : weight.rows;
    if (!bias.empty()) device_->launch(Copy{{in.rows, outputs}, view_of(bias), add, out});
    add = add || !bias.empty();
    if (!weight.quantised()) return product(in, weight, transposed, add, out);
    int64_t tile = std::max<int64_t>(settings_.tiles.expanded / in.cols, 1);
    if (tile > kBlockRows) tile -= tile % kBlockRows;
    for (int64_t first = 0; first < outputs; first += tile) {
      product(in, expand(linear, first, std::min(tile, outputs - first)), transposed, add,
              {out.at({0, first, 0}), out.dtype, out.stride});
    }
  }

  // Read as column-major, each row-major matrix is its transpose: out^T = weight * in^T.
  void product(Matrix in, const Weight& weight, bool transposed, bool add, const View& out) {
    device_->gemm({.transpose_a = !transposed,
                   .m = transposed ? weight.cols : weight.rows,
                   .n = in.rows,
                   .k = in.cols,
                   .dtype = in.dtype,
                   .c_dtype = out.dtype,
                   .beta = add ? 1.0F : 0.0F,
                   .a = {weight.data, weight.cols},
                   .b = {in.data, in.cols},
                   .c = {out.data, out.stride}});
  }

  std::shared_ptr<Device> device_;
  Settings settings_;
  PassShape reserved_;
  Buffer scratch_memory_;
  Arena scratch_{nullptr, 0};  // Each operation lays its arrays out in a copy of this.
  Arena expanded_{nullptr, 0};
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::shared_ptr<Device> device, const Settings& settings) {
  return std::make_unique<CudaBackend>(std::move(device), settings);
}

}  // namespace ropesearch::cuda
