// Softmax attention over grouped heads: in full, in a window or in chunks.
#include <cmath>

#include "eval/layers/dual_chunk.h"
#include "eval/layers/gate_gradients.h"
#include "eval/layers/head_gradients.h"

namespace ropesearch {
namespace {

class Attention final : public Sublayer {
 public:
  Attention(const ModelConfig& model, const AttentionShape& shape, Allocator& allocator)
      : pairs_{shape.head_dim, 0, model.family.adjacent_pairs},
        keys_(allocator.history(shape.kv_width())),
        values_(allocator.history(keys_.cols)),
        unrotated_(allocator.kept_history(keys_.cols)),
        queries_(allocator.operands(shape.query_width())),
        attended_(allocator.operands(queries_.cols)),
        with_gates_(allocator.operands(model.family.gated_attention ? 2 * queries_.cols : 0)),
        temperatures_(allocator.floats(model.temperature.gain != 0 ? 1 : 0)),
        dual_chunks_(model, queries_.cols, allocator),
        gradients_(shape, pairs_, allocator),
        unnormed_keys_(
            allocator.gradient_operands(model.family.qk_norm == QkNorm::none ? 0 : keys_.cols)),
        unnormed_queries_(
            allocator.gradient_operands(model.family.qk_norm == QkNorm::none ? 0 : queries_.cols)),
        unnormed_values_(allocator.gradient_operands(model.family.normed_values ? keys_.cols : 0)),
        d_lent_keys_(
            allocator.carried_floats(model.layers_with_keys() < model.layers ? keys_.cols : 0)),
        d_lent_values_(allocator.carried_floats(d_lent_keys_.cols)),
        gates_(model.family.gated_attention ? queries_.cols : 0, allocator) {}

  void run(const LayerStep& step) const override {
    Backend& device = step.device;
    add_keys(step);
    if (step.tape != nullptr && step.kind().sharing == KeySharing::lends) {
      for (const Matrix& sum : {d_lent_keys_, d_lent_values_}) device.scale(0, step.like_in(sum));
    }
    if (step.out.rows == 0) return;

    const auto [shape, mask] = make_queries(step);
    const Matrix queries = step.like_out(queries_);
    const Matrix attended = step.like_out(attended_);
    device.attend(shape, mask, queries, step.so_far(keys_), step.so_far(values_), attended,
                  step.log_sums(0, attended.rows));
    if (step.tape != nullptr) step.record(attended, step.tape->attended);
    step.gain_outputs(attended);
    if (with_gates_.cols > 0) {
      copy_heads(step, half(step, 1), whole(queries));
      device.multiply(queries, Activation::sigmoid, attended);
    }
    device.add_linear(attended, step.linear(kOutput), step.out);
  }

  std::vector<Region> kept(int64_t rows, int64_t /*points*/) const override {
    return {{unrotated_, rows}, {values_, rows}};
  }

  void recall(const LayerStep& step) const override {
    step.recall(unrotated_, step.at_in(keys_));
    rotate(step, step.first, step.at_in(keys_), unnormed_keys_);
  }

  void backward(const BackwardStep& step) const override {
    Backend& device = step.device;
    add_keys(step);
    const auto [shape, mask] = make_queries(step);
    const Matrix queries = step.like_in(queries_);
    Matrix d_attended = step.like_in(attended_);
    device.linear(step.d_result, back_through(step.linear(kOutput)), d_attended);
    if (with_gates_.cols > 0) d_attended = back_through_gates(step, d_attended);
    gradients_.begin(step, d_attended);
    gradients_.add(step, shape, mask, 0, queries.rows, queries, keys_, values_, d_attended);
    gradients_.end(step, queries);

    const Matrix d_queries = step.like_in(gradients_.queries);
    warm(step, d_queries);
    turn_back(step, kQueryNorm, unnormed_queries_, d_queries);
    if (with_gates_.cols > 0) {
      copy_heads(step, whole(d_queries), half(step, 0));
      device.add_linear(step.like_in(with_gates_), back_through(step.linear(kQuery)), step.out);
    } else {
      step.add_input(d_queries, queries, kQuery);
    }
    back_through_keys(step);
  }

 private:
  // Borrowed ones are there already: no layer of this kind has written any since they were lent.
  void add_keys(const LayerStep& step) const {
    if (step.kind().sharing == KeySharing::borrows) return;
    const Matrix keys = step.at_in(keys_);
    const Matrix values = step.at_in(values_);
    step.device.linear(step.in, step.linear(kKey), keys);
    step.device.linear(step.in, step.linear(kValue), values);
    if (step.config.family.normed_values) {
      step.record(values, unnormed_values_);
      step.device.normalise(values, norm_without_gain(step, kValueNorm), values);
    }
    if (!norms_after(step)) normalise(step, kKeyNorm, keys, unnormed_keys_);
    step.keep(keys, unrotated_);
    rotate(step, step.first, keys, unnormed_keys_);
  }

  void back_through_keys(const BackwardStep& step) const {
    const Matrix d_keys = step.like_in(gradients_.keys);
    const Matrix d_values = step.like_in(gradients_.values);
    const KeySharing sharing = step.kind().sharing;
    for (const auto& [own, lent] : {std::pair{d_keys, d_lent_keys_}, {d_values, d_lent_values_}}) {
      if (sharing == KeySharing::borrows) step.device.add_heads(1, {own}, step.like_in(lent));
      if (sharing == KeySharing::lends) step.device.add_heads(1, {step.like_in(lent)}, own);
    }
    if (sharing == KeySharing::borrows) return;
    turn_back(step, kKeyNorm, unnormed_keys_, d_keys);
    if (step.config.family.normed_values) {
      step.device.normalise_backward(step.like_in(unnormed_values_),
                                     norm_without_gain(step, kValueNorm), d_values, d_values);
    }
    step.add_input(d_keys, step.at_in(keys_), kKey);
    step.add_input(d_values, step.at_in(values_), kValue);
  }

  // Also says how they attend.
  std::pair<AttentionShape, KeyMask> make_queries(const LayerStep& step) const {
    const Matrix queries = step.like_out(queries_);
    const bool gated = with_gates_.cols > 0;
    step.device.linear(step.needed(step.in), step.linear(kQuery),
                       gated ? step.like_out(with_gates_) : queries);
    if (gated) copy_heads(step, half(step, 0), whole(queries));
    if (!norms_after(step)) normalise(step, kQueryNorm, queries, unnormed_queries_);

    AttentionShape shape = step.config.heads_of(step.kind().mixer);
    KeyMask mask;
    if (!step.kind().slides) shape.window = 0;
    if (step.config.chunked) mask.chunk = std::exchange(shape.window, 0);
    if (step.kind().rotary == LayerRotary::scaled) {
      shape.scale *= step.rotary.scaling.softmax_factor;
      if (step.rotary.scaling.dual_chunks.size > 0) mask = dual_chunks_.mask(step, pairs_, queries);
    }
    mask.branches = step.rows.branches_from(step.first);
    mask.sinks = step.weights[kSinks];
    rotate(step, step.first_out(), queries, unnormed_queries_);
    for (int reach = 0; reach < mask.reaches(); ++reach) {
      warm(step, mask.queries_for(reach, queries));
      step.gain_queries(mask.queries_for(reach, queries));
    }
    return {shape, mask};
  }

  static bool norms_after(const LayerStep& step) {
    return step.config.family.qk_norm == QkNorm::after_rotation;
  }

  static Norm norm_without_gain(const LayerStep& step, LayerWeight zeros) {
    return {step.weights[zeros], {}, step.config.norm_epsilon, 1};
  }

  static Norm norm_of(const LayerStep& step, LayerWeight slot) {
    if (norms_after(step)) return norm_without_gain(step, kKeyNorm);
    return step.config.norm(step.weights[slot]);
  }

  static void normalise(const LayerStep& step, LayerWeight slot, Matrix x, Matrix unnormed) {
    if (step.config.family.qk_norm == QkNorm::none) return;
    step.record(x, unnormed);
    step.device.normalise(x, norm_of(step, slot), x);
  }

  void rotate(const LayerStep& step, int64_t first, Matrix x, Matrix unnormed) const {
    const LayerRotary rotary = step.kind().rotary;
    if (rotary == LayerRotary::none) return;
    const Matrix table = rotary == LayerRotary::local ? step.rotary.local_table : step.rotary.table;
    step.device.rotate(table.slice(first, x.rows), pairs_, x);
    if (norms_after(step)) normalise(step, kKeyNorm, x, unnormed);
  }

  // Back through the rotation and the norm.
  void turn_back(const BackwardStep& step, LayerWeight slot, Matrix unnormed, Matrix d_x) const {
    const auto through_norm = [&] {
      if (step.config.family.qk_norm != QkNorm::none)
        step.device.normalise_backward(step.like_in(unnormed), norm_of(step, slot), d_x, d_x);
    };
    if (const LayerRotary rotary = step.kind().rotary; rotary != LayerRotary::none) {
      if (norms_after(step)) through_norm();
      const Matrix table = rotary == LayerRotary::local ? step.turns.local_back : step.turns.back;
      step.device.rotate(step.like_in(table), pairs_, d_x);
    }
    if (!norms_after(step)) through_norm();
  }

  // Puts the gates' gradient in their place, and returns that of what they multiplied.
  Matrix back_through_gates(const BackwardStep& step, Matrix d_gated) const {
    const auto [gates, attended] = gates_.cut(d_gated.rows, d_gated.cols);
    copy_heads(step, half(step, 1), whole(gates));
    step.record(step.like_in(step.tape->attended), attended);
    step.gain_outputs(attended);
    step.device.gate_backward(d_gated, Activation::sigmoid, gates, attended);
    copy_heads(step, whole(gates), half(step, 1));
    return attended;
  }

  // Each head's outputs are its query and then its gate.
  HeadColumns half(const LayerStep& step, int64_t which) const {
    return {step.like_out(with_gates_), which * pairs_.head_dim, 2 * pairs_.head_dim};
  }
  HeadColumns whole(Matrix x) const { return {x, 0, pairs_.head_dim}; }
  void copy_heads(const LayerStep& step, const HeadColumns& from, const HeadColumns& to) const {
    step.device.copy_columns(step.config.attention.heads, pairs_.head_dim, from, to);
  }

  void warm(const LayerStep& step, Matrix queries) const {
    const TemperatureShape& shape = step.config.temperature;
    if (step.kind().rotary != shape.layers || temperatures_.cols == 0) return;
    std::vector<float> factors(round_up(queries.rows, kBlockRows));
    for (int64_t row = 0; row < std::ssize(factors); ++row) {
      const int64_t steps =
          (step.rows.position(step.first_out() + row) + shape.offset) / shape.step;
      factors[row] = 1 + shape.gain * std::log1p(static_cast<float>(steps));
    }
    step.device.write(factors, temperatures_.slice(0, std::ssize(factors)));
    step.device.multiply(step.like_out(temperatures_), Activation::identity, queries);
  }

  HeadPairs pairs_;
  Matrix keys_, values_, unrotated_, queries_, attended_, with_gates_, temperatures_;
  DualChunkQueries dual_chunks_;
  HeadGradients gradients_;
  Matrix unnormed_keys_, unnormed_queries_, unnormed_values_;
  Matrix d_lent_keys_, d_lent_values_;  // Summed over the layers that borrow them.
  GateGradients gates_;
};

}  // namespace

std::unique_ptr<Sublayer> make_attention(const ModelConfig& model, Allocator& allocator) {
  return std::make_unique<Attention>(model, model.attention, allocator);
}

std::unique_ptr<Sublayer> make_local_attention(const ModelConfig& model, Allocator& allocator) {
  return std::make_unique<Attention>(model, model.local_attention, allocator);
}

}  // namespace ropesearch
