#include "search/stages/batches.h"

#include <algorithm>
#include <map>

namespace ropesearch {
namespace {

// Moves branches from the front of `queue` to its back, and copies them to `to`, for as long as
// they fit in `rows`. Their mean loss a token gets `weight`.
void take(std::vector<Branch>& queue, int64_t rows, double weight, std::vector<Branch>& to) {
  auto end = queue.begin();
  int64_t scored = 0;
  for (; end != queue.end() && weight > 0; ++end) {
    rows -= std::ssize(end->tokens) - 1;
    if (rows < 0) break;
    scored += end->scored_tokens();
  }
  for (const Branch& branch : std::span(queue.begin(), end))
    to.emplace_back(branch).loss_weight = static_cast<float>(weight / static_cast<double>(scored));
  // One that can never fit must not block the others.
  if (end == queue.begin() && !queue.empty()) ++end;
  std::rotate(queue.begin(), end, queue.end());
}

}  // namespace

double weighted_sum(const PassInput& input, const PassResult& result) {
  double sum = 0;
  for (size_t i = 0; i < input.branches.size(); ++i) {
    const BranchResult& found = result.branches.at(i);
    sum += input.branches[i].loss_weight * found.loss +
           input.branches[i].divergence_weight * found.divergence;
  }
  return std::isfinite(sum) ? sum : NAN;
}

Batches::Batches(const Stages& stages, const PartWeights& weights)
    : stages_(stages), weights_(weights), size_(stages.extension, stages.questions) {}

void Batches::read(std::string_view stage, const Scaling& scaling,
                   std::span<const Affinity> holders) {
  kept_.assign(holders.size(), {});
  std::vector<PassInput> readings(holders.size());
  std::vector<PassView> passes;
  for (size_t i = 0; i < holders.size(); ++i) {
    Random random(stages_.settings.seed, "batches", samples_read_);
    const Sample& sample = *stages_.samples.get(Pool::search, samples_read_++, 1).front();
    Kept& kept = kept_[i];
    kept.holders = holders[i];
    kept.facts = sample.input.branches;
    random.shuffle(kept.facts);
    kept.stretches = stretches_of(sample, random);

    PassInput all{.branches = kept.facts};
    all.branches.insert(all.branches.end(), kept.stretches.begin(), kept.stretches.end());
    readings[i].context = kept.context = {sample.input.context.tokens, scaling, branch_points(all)};
    passes.push_back({&scaling, &readings[i], holders[i]});
  }
  stages_.scheduler.run(stage, passes);
}

PassInput Batches::next(size_t context) {
  auto& [tokens, holders, facts, stretches] = kept_.at(context);
  PassInput input{.context = tokens};
  const int64_t text_rows = facts.empty() ? size_.long_rows() : size_.text;
  const int64_t fact_rows = size_.long_rows() - (stretches.empty() ? 0 : text_rows);
  take(facts, fact_rows, weights_.weights[kNeedle], input.branches);
  take(stretches, text_rows, weights_.weights[kText], input.branches);
  return input;
}

std::vector<double> Batches::estimate(std::string_view stage, std::span<const Scaling> scalings,
                                      int64_t count) {
  std::vector<PassInput> batches(count);
  InputList inputs;
  for (PassInput& batch : batches) inputs.push_back(&(batch = next()));
  std::vector<double> means;
  for (const auto& row : stages_.scheduler.run(stage, scalings, inputs, kept_.front().holders)) {
    double& mean = means.emplace_back();
    for (int64_t i = 0; i < count; ++i)
      mean += weighted_sum(batches[i], row[i]) / static_cast<double>(count);
  }
  return means;
}

// The positions up to each earlier window, and those past the last, take turns. So a window counts
// as much as all that is new, however small its share of the context.
std::vector<Branch> Batches::stretches_of(const Sample& sample, Random& random) const {
  const auto tokens = sample.input.context.tokens.begin();
  const Spans& spans = sample.input.sums[kText];
  std::map<int64_t, std::vector<Branch>> bands;
  for (size_t i = 0; i < spans.size(); i += 2) {
    for (int64_t at = spans[i]; at + 1 < spans[i + 1]; at += kStretchRows) {
      const auto past = [&](const EarlierWindow& window) {
        return at >= window.length && window.length > stages_.extension.rotary.original_length;
      };
      bands[std::ranges::count_if(stages_.extension.windows, past)].push_back(
          {at, {tokens + at, tokens + std::min(at + kStretchRows + 1, spans[i + 1])}});
    }
  }
  std::vector<Branch> stretches;
  for (auto& [band, all] : bands) random.shuffle(all);
  for (size_t turn = 0; turn < kStretches; ++turn) {
    for (const auto& [band, all] : bands) {
      if (turn < all.size() && stretches.size() < kStretches) stretches.push_back(all[turn]);
    }
  }
  return stretches;
}

}  // namespace ropesearch
