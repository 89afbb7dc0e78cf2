#include "search/stages/short_text.h"

#include <deque>

namespace ropesearch {

ShortTexts::ShortTexts(const Stages& stages, Scaling form, double share)
    : stages_(stages), form_(std::move(form)), share_(share) {}

PassInput ShortTexts::next_text() {
  const int64_t index = texts_read_++ % stages_.short_texts();
  const std::vector<Token>& text =
      stages_.samples.get(Pool::short_search, index, 1)[0]->input.context.tokens;
  PassInput whole{.context = {text}, .reference = stages_.extension.untouched()};
  const int64_t rows = BatchSize(stages_.extension, stages_.questions).short_stretch;
  // One in each equal band, and in an order that gives each batch all parts of the window.
  constexpr int64_t kBatches = kStretches / kShortStretchesInBatch;
  for (int64_t i = 0; i < kStretches; ++i) {
    const int64_t band = i % kShortStretchesInBatch * kBatches + i / kShortStretchesInBatch;
    const int64_t at = (std::ssize(text) - rows - 1) * (band + 1) / kStretches;
    whole.branches.push_back({at, {text.begin() + at, text.begin() + at + rows + 1}});
  }
  return whole;
}

void ShortTexts::read(std::string_view stage, const Scaling& scaling,
                      std::span<const Affinity> holders) {
  texts_.assign(holders.size(), {});
  std::vector<PassView> passes;
  for (Text& text : texts_) passes.push_back({&form_, &(text.whole = next_text())});
  std::deque<PassInput> readings;
  const bool kept = keeps_contexts(stages_.method);
  for (size_t i = 0; kept && i < texts_.size(); ++i) {
    const PassInput& whole = texts_[i].whole;
    for (const Scaling* under : {&stages_.extension.untouched(), &scaling}) {
      readings.push_back({.context = {whole.context.tokens, *under, branch_points(whole)}});
      passes.push_back({under, &readings.back(), holders[i]});
    }
  }
  std::vector<PassResult> results = stages_.scheduler.run(stage, passes);
  for (size_t i = 0; i < texts_.size(); ++i) {
    texts_[i].of_form = std::move(results[i]);
    if (kept) texts_[i].whole.context = readings[2 * i + 1].context;
  }
}

ShortBatch ShortTexts::next(size_t text) {
  auto& [whole, of_form, stretches_given] = texts_.at(text);
  const int64_t count = whole.context.kept_under ? kShortStretchesInBatch : kStretches;
  ShortBatch batch{{.context = whole.context, .reference = whole.reference}};
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = stretches_given++ % kStretches;
    Branch& branch = batch.input.branches.emplace_back(whole.branches[index]);
    branch.divergence_weight = 1 / static_cast<float>(count * branch.scored_tokens());
    batch.allowed += share_ * branch.divergence_weight * of_form.branches.at(index).divergence;
  }
  return batch;
}

}  // namespace ropesearch
