// DeepSeek's multi-head latent attention. A head is plain columns and then rotary ones, and all
// heads share one rotary key. Keys and values are expanded from the latent, as in a prefill.
// A kept context holds only the latents and the shared keys, and expands them again.
#include <optional>

#include "eval/layers/head_gradients.h"
#include "eval/layers/indexer.h"

namespace ropesearch {
namespace {

using namespace latent;

// Its epsilon is fixed, whatever rms_norm_eps says.
Norm norm_of(const LayerStep& step, LayerWeight slot) { return {step.weights[slot], {}, 1e-6F}; }

class LatentAttention final : public Sublayer {
 public:
  LatentAttention(const ModelConfig& model, Allocator& allocator)
      : pairs_{model.attention.head_dim, model.attention.head_dim - model.rotary_width,
               model.family.adjacent_pairs},
        keys_(allocator.history(model.query_width())),
        values_(allocator.history(model.attention.heads * model.attention.value_dim())),
        kept_latents_(allocator.kept_history(model.latent.kv_rank)),
        kept_shared_keys_(allocator.kept_history(model.rotary_width)),
        latent_(allocator.operands(model.latent.kv_rank)),
        shared_key_(allocator.operands(model.rotary_width)),
        expanded_(allocator.operands(model.expanded_width())),
        latent_queries_(allocator.operands(model.latent.query_rank)),
        queries_(allocator.operands(model.query_width())),
        attended_(allocator.operands(values_.cols)),
        gradients_(model.attention, pairs_, allocator),
        unnormed_latent_(allocator.gradient_operands(latent_.cols)),
        unnormed_queries_(allocator.gradient_operands(latent_queries_.cols)),
        d_shared_key_(allocator.gradient_floats(shared_key_.cols)) {
    if (model.indexer.kept > 0) indexer_.emplace(model, allocator);
  }

  void run(const LayerStep& step) const override {
    add_keys(step);
    if (step.out.rows == 0) return;

    make_queries(step);
    for_queries(step,
                [&](const AttentionShape& shape, const KeyMask& mask, int64_t row, int64_t count) {
                  const int64_t seen = step.first_out() + row + count;
                  step.device.attend(shape, mask, queries_.slice(row, count), keys_.slice(0, seen),
                                     values_.slice(0, seen), attended_.slice(row, count),
                                     step.log_sums(row, count));
                });
    const Matrix attended = step.like_out(attended_);
    if (step.tape != nullptr) step.record(attended, step.tape->attended);
    step.gain_outputs(attended);
    step.device.add_linear(attended, step.linear(kOutput), step.out);
  }

  std::vector<Region> kept(int64_t rows, int64_t /*points*/) const override {
    std::vector<Region> regions = {{kept_latents_, rows}, {kept_shared_keys_, rows}};
    if (indexer_) regions.push_back(indexer_->kept(rows));
    return regions;
  }

  void recall(const LayerStep& step) const override {
    step.recall(kept_latents_, step.like_in(latent_));
    step.recall(kept_shared_keys_, step.like_in(shared_key_));
    expand(step);
    if (indexer_) indexer_->recall(step);
  }

  void backward(const BackwardStep& step) const override {
    add_keys(step);
    make_queries(step);
    const Matrix d_attended = step.like_in(attended_);
    step.device.linear(step.d_result, back_through(step.linear(kOutput)), d_attended);
    gradients_.begin(step, d_attended);
    for_queries(
        step, [&](const AttentionShape& shape, const KeyMask& mask, int64_t row, int64_t count) {
          gradients_.add(step, shape, mask, row, count, queries_, keys_, values_, d_attended);
        });
    gradients_.end(step, step.like_in(queries_));
    back_through_queries(step);
    back_through_keys(step);
  }

 private:
  void add_keys(const LayerStep& step) const {
    Backend& device = step.device;
    const Matrix latent = step.like_in(latent_);
    device.linear(step.in, step.linear(kLatent), latent);
    step.record(latent, unnormed_latent_);
    device.normalise(latent, norm_of(step, kKeyNorm), latent);
    device.linear(step.in, step.linear(kSharedKey), step.like_in(shared_key_));
    step.keep(latent, kept_latents_);
    step.keep(step.like_in(shared_key_), kept_shared_keys_);
    expand(step);
    if (indexer_) indexer_->add_keys(step);
  }

  void make_queries(const LayerStep& step) const {
    Backend& device = step.device;
    Matrix source = step.needed(step.in);
    if (latent_queries_.cols > 0) {
      device.linear(source, step.linear(kLatentQuery), step.like_out(latent_queries_));
      source = step.like_out(latent_queries_);
      step.record(source, unnormed_queries_);
      device.normalise(source, norm_of(step, kQueryNorm), source);
    }
    device.linear(source, step.linear(kQuery), step.like_out(queries_));
    device.rotate(step.at_out(step.rotary.table), pairs_, step.like_out(queries_));
    step.gain_queries(step.like_out(queries_));
    if (indexer_) indexer_->add_queries(step, source);
  }

  // Calls visit(shape, mask, first row, rows) for as many queries at a time as the indexer takes.
  void for_queries(const LayerStep& step, const auto& visit) const {
    AttentionShape shape = step.config.attention;
    shape.scale *= step.rotary.scaling.softmax_factor;
    const int64_t most = indexer_ ? Indexer::kRows : step.out.rows;
    for (int64_t row = 0; row < step.out.rows; row += most) {
      const int64_t count = std::min(most, step.out.rows - row);
      const KeyMask mask{.chosen = indexer_ ? indexer_->choose(step, row, count) : Matrix{},
                         .branches = step.rows.branches_from(step.first_out() + row)};
      visit(shape, mask, row, count);
    }
  }

  void back_through_queries(const BackwardStep& step) const {
    const Matrix d_queries = step.like_in(gradients_.queries);
    const Matrix operand = step.like_in(queries_);
    step.device.rotate(step.like_in(step.turns.back), pairs_, d_queries);
    if (latent_queries_.cols == 0) return step.add_input(d_queries, operand, kQuery);
    step.device.copy_columns(1, operand.cols, {d_queries}, {operand});
    const Matrix d_latent = step.like_in(latent_queries_);
    step.device.linear(operand, back_through(step.linear(kQuery)), d_latent);
    back_through_latent(step, kLatentQuery, kQueryNorm, unnormed_queries_, d_latent);
  }

  void back_through_keys(const BackwardStep& step) const {
    Backend& device = step.device;
    const int64_t heads = step.config.attention.heads;
    const int64_t plain = pairs_.first;
    const int64_t value = values_.cols / heads;
    const Matrix d_keys = step.like_in(gradients_.keys);
    const Matrix d_shared = step.like_in(d_shared_key_);
    device.scale(0, d_shared);
    device.add_heads(heads, {d_keys, plain, pairs_.head_dim}, d_shared);
    device.rotate(step.like_in(step.turns.back), {d_shared.cols, 0, pairs_.adjacent}, d_shared);
    step.add_input(d_shared, step.like_in(shared_key_), kSharedKey);

    const Matrix d_expanded = step.like_in(expanded_);
    device.copy_columns(heads, plain, {d_keys, 0, pairs_.head_dim}, {d_expanded, 0, plain + value});
    device.copy_columns(heads, value, {step.like_in(gradients_.values), 0, value},
                        {d_expanded, plain, plain + value});
    device.linear(d_expanded, back_through(step.linear(kExpansion)), step.like_in(latent_));
    back_through_latent(step, kLatent, kKeyNorm, unnormed_latent_, step.like_in(latent_));
  }

  static void back_through_latent(const BackwardStep& step, Slot projection, LayerWeight norm,
                                  Matrix unnormed, Matrix d_latent) {
    step.device.normalise_backward(step.like_in(unnormed), norm_of(step, norm), d_latent, d_latent);
    step.device.add_linear(d_latent, back_through(step.linear(projection)), step.out);
  }

  void expand(const LayerStep& step) const {
    Backend& device = step.device;
    const Matrix shared = step.like_in(shared_key_);
    const Matrix expanded = step.like_in(expanded_);
    device.linear(step.like_in(latent_), step.linear(kExpansion), expanded);
    device.rotate(step.at_in(step.rotary.table), {shared.cols, 0, pairs_.adjacent}, shared);

    const int64_t heads = step.config.attention.heads;
    const int64_t plain = pairs_.first;
    const int64_t value = values_.cols / heads;
    const Matrix keys = step.at_in(keys_);
    device.copy_columns(heads, plain, {expanded, 0, plain + value}, {keys, 0, pairs_.head_dim});
    device.copy_columns(heads, shared.cols, {shared}, {keys, plain, pairs_.head_dim});
    device.copy_columns(heads, value, {expanded, plain, plain + value},
                        {step.at_in(values_), 0, value});
  }

  HeadPairs pairs_;
  Matrix keys_, values_, kept_latents_, kept_shared_keys_;
  Matrix latent_, shared_key_, expanded_, latent_queries_, queries_, attended_;
  HeadGradients gradients_;
  Matrix unnormed_latent_, unnormed_queries_, d_shared_key_;
  std::optional<Indexer> indexer_;
};

}  // namespace

std::unique_ptr<Sublayer> make_latent_attention(const ModelConfig& model, Allocator& allocator) {
  return std::make_unique<LatentAttention>(model, allocator);
}

}  // namespace ropesearch
