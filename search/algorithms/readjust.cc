// LongRoPE's short readjustment (arXiv 2402.13753): a second search, at the original length.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "search/algorithms/algorithm.h"
#include "search/algorithms/cma.h"

namespace ropesearch {
namespace {

// A short factor is the long one to a power, which is given at so many evenly spaced pairs.
constexpr int64_t kKnots = 4;
constexpr double kFirstPower = 0.5;
constexpr double kPowerStep = 0.3;

class Readjustment final : public Algorithm {
 public:
  Readjustment(Extension extension, int64_t samples, uint64_t seed)
      : extension_(std::move(extension)), samples_(samples), cma_(kKnots, seed) {}

  Generation ask() override {
    Generation generation{.first_sample = generation_++ * samples_};
    for (const Cma::Point& point : cma_.ask(kAuto.generation_size))
      generation.candidates.push_back(multiplier(point));
    return generation;
  }

  void tell(std::span<const double> losses) override {
    const std::vector<int64_t> order = ranking(losses);
    cma_.tell(order);
    if (!order.empty()) {
      finalists_.clear();
      for (const int64_t own : {std::isnan(losses[0]) ? order[0] : 0, order[0]})
        finalists_.push_back({fmt::format("candidate {}", told_ + own), told_ + own});
    }
    told_ += std::ssize(losses);
  }

  std::vector<Finalist> finalists() const override { return finalists_; }

 private:
  Scaling multiplier(const Cma::Point& point) const {
    const Scaling& held = extension_.held.value();
    const Scaling& own = extension_.folded;
    const auto factor = [&](double index) {
      const auto pair = static_cast<size_t>(index);
      const double place = index * (kKnots - 1) / static_cast<double>(own.factors.size());
      const auto knot = static_cast<size_t>(place);
      const double offset = std::lerp(point[knot], point[knot + 1], place - std::floor(place));
      return std::pow(double{held.factors[pair]} / own.factors[pair],
                      std::clamp(kFirstPower + kPowerStep * offset, 0.0, 1.0));
    };
    return make_scaling(extension_.rotary, factor,
                        double{held.attention_factor} / own.attention_factor);
  }

  Extension extension_;
  int64_t samples_;
  Cma cma_;
  int64_t generation_ = 0;
  int64_t told_ = 0;
  std::vector<Finalist> finalists_;
};

}  // namespace

std::unique_ptr<Algorithm> make_readjustment(const Extension& extension, int64_t samples,
                                             uint64_t seed) {
  return std::make_unique<Readjustment>(extension, samples, seed);
}

}  // namespace ropesearch
