#include "eval/tasks/objective.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr std::array<std::string_view, 3> kNames = {"ppl", "needle", "mixed"};
// How far a needle moves from its depth to follow a full stop.
constexpr int64_t kSentenceReach = 24;

// Where in `text` each needle goes: one in each equal band of depths.
std::vector<int64_t> needle_places(const SampleRecipe& recipe, std::span<const Token> text,
                                   int64_t index, const Tokenizer& tokenizer) {
  std::vector<int64_t> places(recipe.needles);
  if (recipe.needles_at_start || places.empty()) return places;
  const std::vector<Token> full_stop = tokenizer.encode("end.");
  const double offset = std::fmod(static_cast<double>(index) * std::numbers::phi, 1.0);
  const double band = static_cast<double>(text.size()) / static_cast<double>(recipe.needles);
  for (int64_t i = 0; i < recipe.needles; ++i) {
    const auto depth = static_cast<int64_t>((static_cast<double>(i) + offset) * band);
    places[i] = depth;
    for (int64_t place = std::max<int64_t>(depth - kSentenceReach, 1); place <= depth; ++place) {
      if (!full_stop.empty() && text[place - 1] == full_stop.back()) places[i] = place;
    }
  }
  std::ranges::sort(places);
  return places;
}

void add_span(Sample& sample, Part part, int64_t begin, int64_t end) {
  if (begin < end) sample.input.sums[part].insert(sample.input.sums[part].end(), {begin, end});
}

}  // namespace

std::string_view name_of(Objective objective) { return kNames.at(static_cast<size_t>(objective)); }

Objective parse_objective(const std::string& name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end())
    throw InputError("--objective {}: expected ppl, needle or mixed", name);
  return static_cast<Objective>(found - kNames.begin());
}

Sample make_sample(const SampleRecipe& recipe, const Passage& passage, int64_t index,
                   const Tokenizer& tokenizer, Random& random) {
  Sample sample{.document = std::string(passage.document)};
  const auto append = [&](std::span<const Token> tokens) {
    sample.input.context.tokens.insert(sample.input.context.tokens.end(), tokens.begin(),
                                       tokens.end());
    return std::ssize(sample.input.context.tokens) - std::ssize(tokens);
  };
  const auto append_text = [&](std::span<const Token> tokens) {
    const int64_t begin = std::max<int64_t>(append(tokens), 1);
    const int64_t end = std::ssize(sample.input.context.tokens);
    if (!recipe.score_text) return;
    add_span(sample, kShortText, begin, std::min(end, recipe.short_length));
    add_span(sample, kText, std::max(begin, recipe.short_length), end);
  };
  const Chat chat = recipe.needles > 0 ? recipe.chat : Chat{};
  const std::vector<Token> suffix = tokenizer.encode(chat.suffix);
  append(chat.opening(tokenizer));

  std::vector<Needle> needles = draw_needles(recipe.wording, recipe.needles, tokenizer, random);
  int64_t room = recipe.length - std::ssize(sample.input.context.tokens) - std::ssize(suffix);
  for (const Needle& needle : needles) room -= 2 * std::ssize(needle.tokens);
  if (room < 1) {
    throw InputError(
        "{} needles and their questions do not fit in {} tokens; use fewer --needles, "
        "a shorter --needle or --objective ppl",
        recipe.needles, recipe.length);
  }
  const std::span<const Token> text = passage.tokens.first(room);
  const std::vector<int64_t> places = needle_places(recipe, text, index, tokenizer);
  int64_t used = 0;
  for (size_t i = 0; i < needles.size(); used = places[i++]) {
    append_text(text.subspan(used, places[i] - used));
    append(needles[i].tokens);
  }
  append_text(text.subspan(used));
  append(suffix);
  random.shuffle(needles);
  for (const Needle& needle : needles) {
    const int64_t begin = append(needle.tokens);
    add_span(sample, kNeedle, begin + needle.value_begin, begin + needle.value_end);
  }
  return sample;
}

double PartWeights::operator()(const PartLosses& losses) const {
  double sum = 0;
  for (int part = 0; part < kParts; ++part) sum += weights[part] * losses[part];
  return std::isfinite(sum) ? sum : NAN;
}

PartWeights mixed_weights(const Calibration& calibration) {
  const double needle = calibration.text_loss / calibration.guess_loss;
  return {{0.5, 0.5, calibration.retrieves() ? 0.5 * needle : 0}};
}

}  // namespace ropesearch
