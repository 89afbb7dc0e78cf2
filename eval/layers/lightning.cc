// MiniMax's Lightning Attention (arXiv 2401.04658). Its block size only orders the sums.
#include <cmath>

#include "eval/layers/recurrent.h"

namespace ropesearch {
namespace {

using namespace lightning;

// Later heads and later layers forget more slowly.
std::vector<float> decay_rates(const ModelConfig& model, int64_t layer) {
  const double depth = static_cast<double>(layer) / (static_cast<double>(model.layers - 1) + 1e-5);
  std::vector<float> rates(model.recurrent.heads);
  for (size_t head = 0; head < rates.size(); ++head) {
    const double share = static_cast<double>(head + 1) / static_cast<double>(rates.size());
    rates[head] = static_cast<float>(std::exp2(-8 * share) * (1 - depth + 1e-5));
  }
  return rates;
}

class Lightning final : public Sublayer {
 public:
  Lightning(const ModelConfig& model, Allocator& allocator)
      : heads_(model.recurrent, allocator),
        mixed_(allocator.gated(3 * model.query_width())),
        gates_(allocator.operands(model.query_width())),
        normed_(allocator.operands(model.query_width())) {}

  void run(const LayerStep& step) const override {
    Backend& device = step.device;
    set_rates(step);
    const Matrix mixed = step.like_in(mixed_);
    device.gated_linear(step.in, {step.linear(kMixed), {}, step.config.activation}, mixed);
    const int64_t dim = step.config.recurrent.key_dim;
    int64_t first = 0;
    for (const Matrix& piece : {heads_.queries, heads_.keys, heads_.values}) {
      device.copy_columns(piece.cols / dim, dim, {mixed, first, 3 * dim},
                          {step.like_in(piece), 0, dim});
      first += dim;
    }
    const Matrix result = heads_.run(step);
    if (step.out.rows == 0) return;

    const Matrix normed = step.like_out(normed_);
    device.normalise(result, {step.weights[kOutputNorm], {}, 1e-6F}, normed);
    device.linear(step.needed(step.in), step.linear(kOutputGate), step.like_out(gates_));
    device.multiply(step.like_out(gates_), Activation::sigmoid, normed);
    device.add_linear(normed, step.linear(kOutput), step.out);
  }

  std::vector<Region> kept(int64_t /*rows*/, int64_t points) const override {
    return {heads_.kept(points)};
  }

  void recall(const LayerStep& step) const override { set_rates(step); }

 private:
  void set_rates(const LayerStep& step) const {
    if (step.first == 0) upload(step.device, decay_rates(step.config, step.layer), heads_.rates);
  }

  RecurrentHeads heads_;
  Matrix mixed_, gates_, normed_;
};

}  // namespace

std::unique_ptr<Sublayer> make_lightning(const ModelConfig& model, Allocator& allocator) {
  return std::make_unique<Lightning>(model, allocator);
}

}  // namespace ropesearch
