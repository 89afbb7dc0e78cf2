// DeepSeek's multi-head latent attention. A head is plain columns and then rotary ones, and all
// heads share one rotary key. Keys and values are expanded from the latent, as in a prefill.
// A kept context holds only the latents and the shared keys, and expands them again.
#include <optional>

#include "eval/layers/indexer.h"

namespace ropesearch {
namespace {

using namespace latent;

// Whatever rms_norm_eps says.
constexpr float kLatentEpsilon = 1e-6F;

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
        attended_(allocator.operands(values_.cols)) {
    if (model.indexer.kept > 0) indexer_.emplace(model, allocator);
  }

  void run(const LayerStep& step) const override {
    Backend& device = step.device;
    add_keys(step);
    if (indexer_) indexer_->add_keys(step);
    if (step.out.rows == 0) return;

    Matrix source = step.needed(step.in);
    if (latent_queries_.cols > 0) {
      device.linear(source, step.linear(kLatentQuery), step.like_out(latent_queries_));
      source = step.like_out(latent_queries_);
      device.normalise(source, {step.weights[kQueryNorm], {}, kLatentEpsilon}, source);
    }
    device.linear(source, step.linear(kQuery), step.like_out(queries_));
    device.rotate(step.at_out(step.rotary.table), pairs_, step.like_out(queries_));
    step.gain_queries(step.like_out(queries_));
    if (indexer_) indexer_->add_queries(step, source);

    AttentionShape shape = step.config.attention;
    shape.scale *= step.rotary.scaling.softmax_factor;
    const int64_t most = indexer_ ? Indexer::kRows : step.out.rows;
    for (int64_t row = 0; row < step.out.rows; row += most) {
      const int64_t count = std::min(most, step.out.rows - row);
      const int64_t seen = step.first_out() + row + count;
      const KeyMask mask{.chosen = indexer_ ? indexer_->choose(step, row, count) : Matrix{},
                         .branches = step.rows.branches_from(seen - count)};
      device.attend(shape, mask, queries_.slice(row, count), keys_.slice(0, seen),
                    values_.slice(0, seen), attended_.slice(row, count));
    }
    step.gain_outputs(step.like_out(attended_));
    device.add_linear(step.like_out(attended_), step.linear(kOutput), step.out);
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

 private:
  void add_keys(const LayerStep& step) const {
    Backend& device = step.device;
    const Matrix latent = step.like_in(latent_);
    device.linear(step.in, step.linear(kLatent), latent);
    device.normalise(latent, {step.weights[kKeyNorm], {}, kLatentEpsilon}, latent);
    device.linear(step.in, step.linear(kSharedKey), step.like_in(shared_key_));
    step.keep(latent, kept_latents_);
    step.keep(step.like_in(shared_key_), kept_shared_keys_);
    expand(step);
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
  std::optional<Indexer> indexer_;
};

}  // namespace

std::unique_ptr<Sublayer> make_latent_attention(const ModelConfig& model, Allocator& allocator) {
  return std::make_unique<LatentAttention>(model, allocator);
}

}  // namespace ropesearch
