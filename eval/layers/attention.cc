// Softmax attention over grouped heads: in full, in a window or in chunks.
#include <cmath>

#include "eval/layers/dual_chunk.h"

namespace ropesearch {
namespace {

class Attention final : public Sublayer {
 public:
  Attention(const ModelConfig& model, Allocator& allocator)
      : pairs_{model.attention.head_dim, 0, model.family.adjacent_pairs},
        keys_(allocator.history(model.kv_width())),
        values_(allocator.history(model.kv_width())),
        unrotated_(allocator.kept_history(model.kv_width())),
        queries_(allocator.operands(model.query_width())),
        attended_(allocator.operands(model.query_width())),
        with_gates_(allocator.operands(model.family.gated_attention ? 2 * model.query_width() : 0)),
        temperatures_(allocator.floats(model.temperature.gain != 0 ? 1 : 0)),
        dual_chunks_(model, allocator) {}

  void run(const LayerStep& step) const override {
    Backend& device = step.device;
    const ModelConfig& model = step.config;
    device.linear(step.in, step.linear(kKey), step.at_in(keys_));
    device.linear(step.in, step.linear(kValue), step.at_in(values_));
    normalise(step, kKeyNorm, step.at_in(keys_));
    step.keep(step.at_in(keys_), unrotated_);
    rotate(step, step.first, step.at_in(keys_));
    if (step.out.rows == 0) return;

    const Matrix queries = step.like_out(queries_);
    const bool gated = model.family.gated_attention;
    device.linear(step.needed(step.in), step.linear(kQuery),
                  gated ? step.like_out(with_gates_) : queries);
    if (gated) take_half(step, 0, queries);
    normalise(step, kQueryNorm, queries);

    AttentionShape shape = model.attention;
    KeyMask mask;
    if (!step.kind().slides) shape.window = 0;
    if (model.chunked) mask.chunk = std::exchange(shape.window, 0);
    if (step.kind().rotary == LayerRotary::scaled) {
      shape.scale *= step.rotary.scaling.softmax_factor;
      if (step.rotary.scaling.dual_chunks.size > 0) mask = dual_chunks_.mask(step, pairs_, queries);
    }
    mask.branches = step.rows.branches_from(step.first);
    rotate(step, step.first_out(), queries);
    if (step.kind().rotary == LayerRotary::none && temperatures_.cols > 0) warm(step, queries);
    for (int reach = 0; reach < mask.reaches(); ++reach)
      step.gain_queries(mask.queries_for(reach, queries));

    const Matrix attended = step.like_out(attended_);
    device.attend(shape, mask, queries, step.so_far(keys_), step.so_far(values_), attended);
    step.gain_outputs(attended);
    if (gated) {
      take_half(step, 1, queries);
      device.multiply(queries, Activation::sigmoid, attended);
    }
    device.add_linear(attended, step.linear(kOutput), step.out);
  }

  std::vector<Region> kept(int64_t rows, int64_t /*points*/) const override {
    return {{unrotated_, rows}, {values_, rows}};
  }

  void recall(const LayerStep& step) const override {
    step.recall(unrotated_, step.at_in(keys_));
    rotate(step, step.first, step.at_in(keys_));
  }

 private:
  static void normalise(const LayerStep& step, LayerWeight slot, Matrix x) {
    const QkNorm norm = step.config.family.qk_norm;
    if (norm == QkNorm::none || norm == QkNorm::after_rotation) return;
    step.device.normalise(x, step.config.norm(step.weights[slot]), x);
  }

  void rotate(const LayerStep& step, int64_t first, Matrix x) const {
    const LayerRotary rotary = step.kind().rotary;
    if (rotary == LayerRotary::none) return;
    const Matrix table = rotary == LayerRotary::local ? step.rotary.local_table : step.rotary.table;
    step.device.rotate(table.slice(first, x.rows), pairs_, x);
    if (step.config.family.qk_norm == QkNorm::after_rotation) {
      step.device.normalise(x, {step.weights[kKeyNorm], {}, step.config.norm_epsilon, 1}, x);
    }
  }

  // Each head's outputs are its query and then its gate.
  void take_half(const LayerStep& step, int64_t half, Matrix to) const {
    const int64_t dim = pairs_.head_dim;
    step.device.copy_columns(to.cols / dim, dim, {step.like_out(with_gates_), half * dim, 2 * dim},
                             {to, 0, dim});
  }

  void warm(const LayerStep& step, Matrix queries) const {
    const TemperatureShape& shape = step.config.temperature;
    std::vector<float> factors(round_up(queries.rows, kBlockRows));
    for (int64_t row = 0; row < std::ssize(factors); ++row) {
      const int64_t steps = (step.rows.position(step.first_out() + row) + 1) / shape.step;
      factors[row] = 1 + shape.gain * std::log1p(static_cast<float>(steps));
    }
    step.device.write(factors, temperatures_.slice(0, std::ssize(factors)));
    step.device.multiply(step.like_out(temperatures_), Activation::identity, queries);
  }

  HeadPairs pairs_;
  Matrix keys_, values_, unrotated_, queries_, attended_, with_gates_, temperatures_;
  DualChunkQueries dual_chunks_;
};

}  // namespace

std::unique_ptr<Sublayer> make_attention(const ModelConfig& model, Allocator& allocator) {
  return std::make_unique<Attention>(model, allocator);
}

}  // namespace ropesearch
