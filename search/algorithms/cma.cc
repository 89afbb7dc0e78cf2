#include "search/algorithms/cma.h"

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <cmath>

namespace ropesearch {
namespace {

using Eigen::Map;
using Eigen::MatrixXd;
using Eigen::VectorXd;

// The mean takes whole steps for this many generations, and shrinking ones afterwards.
constexpr double kWholeSteps = 5;
constexpr double kCovarianceRate = 0.1;
// Added to the variances, so that no direction closes for good on the word of a few samples.
constexpr double kLeastVariance = 0.04;

}  // namespace

Cma::Cma(int64_t dimensions, uint64_t seed)
    : random_(seed, "cma"), mean_(dimensions), covariance_(dimensions * dimensions) {
  Map<MatrixXd>(covariance_.data(), dimensions, dimensions).setIdentity();
}

const std::vector<Cma::Point>& Cma::ask(int64_t count) {
  const int64_t size = std::ssize(mean_);
  const MatrixXd root = Map<MatrixXd>(covariance_.data(), size, size).llt().matrixL();
  asked_.assign(count, mean_);
  VectorXd normal(size);
  for (int64_t i = 1; i < count; ++i) {
    for (double& value : normal) value = i % 2 == 1 ? random_.normal() : -value;
    Map<VectorXd>(asked_[i].data(), size) += root.lazyProduct(normal);
  }
  return asked_;
}

void Cma::tell(std::span<const int64_t> order) {
  const int64_t size = std::ssize(mean_);
  const int64_t parents = std::min(std::ssize(order), std::ssize(asked_) / 2);
  if (parents == 0) return;
  Map<VectorXd> mean(mean_.data(), size);
  Map<MatrixXd> covariance(covariance_.data(), size, size);
  VectorXd step = VectorXd::Zero(size);
  MatrixXd spread = MatrixXd::Zero(size, size);
  double total = 0;
  for (int64_t rank = 0; rank < parents; ++rank) {
    const double weight =
        std::log((static_cast<double>(parents) + 0.5) / static_cast<double>(rank + 1));
    const VectorXd offset = Map<VectorXd>(asked_[order[rank]].data(), size) - mean;
    step += weight * offset;
    spread += weight * offset.lazyProduct(offset.transpose());
    total += weight;
  }
  mean += std::min(1.0, kWholeSteps / static_cast<double>(++generation_)) / total * step;
  covariance = (1 - kCovarianceRate) * covariance + kCovarianceRate / total * spread;
  covariance.diagonal().array() += kCovarianceRate * kLeastVariance;
}

}  // namespace ropesearch
