#include "search/stages/short_text.h"

namespace ropesearch {

ShortTexts::ShortTexts(const Stages& stages, Scaling form, double share)
    : stages_(stages), form_(std::move(form)), share_(share) {}

void ShortTexts::read(std::string_view stage, const Scaling& scaling) {
  const Extension& extension = stages_.extension;
  const int64_t index = texts_read_++ % kShortTexts;
  const std::vector<Token>& text =
      stages_.samples.get(Pool::short_search, index, 1)[0]->input.context.tokens;
  whole_ = {.context = {text}, .reference = extension.untouched()};
  const int64_t rows = BatchSize(extension, stages_.questions).short_stretch;
  // One in each equal band, and in an order that gives each batch all parts of the window.
  constexpr int64_t kBatches = kStretches / kShortStretchesInBatch;
  for (int64_t i = 0; i < kStretches; ++i) {
    const int64_t band = i % kShortStretchesInBatch * kBatches + i / kShortStretchesInBatch;
    const int64_t at = (std::ssize(text) - rows - 1) * (band + 1) / kStretches;
    whole_.branches.push_back({at, {text.begin() + at, text.begin() + at + rows + 1}});
  }
  of_form_ = stages_.scheduler.run(stage, {&form_, 1}, {&whole_})[0][0];
  stretches_given_ = 0;
  if (!keeps_contexts(stages_.method)) return;
  const std::vector<int64_t> points = branch_points(whole_);
  for (const Scaling* under : {&extension.untouched(), &scaling}) {
    whole_.context = {text, *under, points};
    const PassInput reading{.context = whole_.context};
    stages_.scheduler.run(stage, {under, 1}, {&reading});
  }
}

ShortBatch ShortTexts::next() {
  const int64_t count = whole_.context.kept_under ? kShortStretchesInBatch : kStretches;
  ShortBatch batch{{.context = whole_.context, .reference = whole_.reference}};
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = stretches_given_++ % kStretches;
    Branch& branch = batch.input.branches.emplace_back(whole_.branches[index]);
    branch.divergence_weight = 1 / static_cast<float>(count * branch.scored_tokens());
    batch.allowed += share_ * branch.divergence_weight * of_form_.branches.at(index).divergence;
  }
  return batch;
}

}  // namespace ropesearch
