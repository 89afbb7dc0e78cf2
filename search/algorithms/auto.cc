// The default's first stage: CMA-ES over a curve's parameters, on new samples in every generation.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "search/algorithms/algorithm.h"
#include "search/algorithms/cma.h"
#include "search/space/curve.h"

namespace ropesearch {
namespace {

// On exact passes, one for each GPU of a usual node.
constexpr int64_t kPopulation = 8;

// The first generation is the starting curve and the closed forms. Each later one begins with the
// mean of the distribution, which is what the search would answer if it stopped there.
class CurveSearch final : public Algorithm {
 public:
  CurveSearch(const Extension& extension, int64_t samples, uint64_t seed)
      : extension_(extension),
        forms_(closed_forms(extension)),
        samples_(samples),
        cma_(kCurveParameters, seed) {}

  Generation ask() override {
    Generation generation{.first_sample = generation_ * samples_};
    if (generation_ == 0) {
      generation.candidates.push_back(curve_scaling(extension_, {}));
      for (const NamedScaling& form : forms_) generation.candidates.push_back(form.scaling);
      return generation;
    }
    for (const Cma::Point& asked : cma_.ask(kPopulation)) {
      CurvePoint point;
      std::ranges::copy(asked, point.begin());
      generation.candidates.push_back(curve_scaling(extension_, point));
    }
    return generation;
  }

  void tell(std::span<const double> losses) override {
    const std::vector<int64_t> order = ranking(losses);
    if (generation_++ > 0) cma_.tell(order);
    if (!order.empty()) incumbents_.push_back(told_ + (std::isnan(losses[0]) ? order[0] : 0));
    told_ += std::ssize(losses);
  }

  std::vector<Finalist> finalists() const override {
    if (incumbents_.empty()) return {};
    std::vector<Finalist> finalists;
    for (const int64_t candidate : {incumbents_.back(), incumbents_[incumbents_.size() / 2]}) {
      finalists.push_back({fmt::format("candidate {}", candidate), candidate});
    }
    return finalists;
  }

 private:
  Extension extension_;
  std::vector<NamedScaling> forms_;
  int64_t samples_;
  Cma cma_;
  int64_t generation_ = 0;
  int64_t told_ = 0;
  std::vector<int64_t> incumbents_;  // One for each generation.
};

std::unique_ptr<Algorithm> make(const Extension& extension, int64_t samples, uint64_t seed) {
  return std::make_unique<CurveSearch>(extension, samples, seed);
}

}  // namespace

const AlgorithmKind kAuto{"auto", 1, kPopulation, std::nullopt, false, make};

}  // namespace ropesearch
