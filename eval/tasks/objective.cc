#include "eval/tasks/objective.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr std::array<std::string_view, 3> kNames = {"ppl", "needle", "mixed"};
// How far a needle or a question moves to follow a full stop.
constexpr int64_t kSentenceReach = 24;
constexpr int64_t kLongestQuestionStretch = 1024;

// The nearest place up to `place` that follows a full stop, or else `place` itself.
int64_t sentence_start(std::span<const Token> text, int64_t place,
                       std::span<const Token> full_stop) {
  for (int64_t at = place; !full_stop.empty() && at >= std::max<int64_t>(place - kSentenceReach, 1);
       --at) {
    if (text[at - 1] == full_stop.back()) return at;
  }
  return place;
}

// Where in `text` each needle goes: one in each equal band of depths.
std::vector<int64_t> needle_places(int64_t count, std::span<const Token> text, int64_t index,
                                   std::span<const Token> full_stop) {
  std::vector<int64_t> places(count);
  if (places.empty()) return places;
  const double offset = std::fmod(static_cast<double>(index) * std::numbers::phi, 1.0);
  const double band = static_cast<double>(text.size()) / static_cast<double>(count);
  for (int64_t i = 0; i < count; ++i) {
    const auto depth = static_cast<int64_t>((static_cast<double>(i) + offset) * band);
    places[i] = sentence_start(text, depth, full_stop);
  }
  std::ranges::sort(places);
  return places;
}

// Questions that follow the same few words err together, so they take turns at places in the
// context's last stretch. One stays at the end if it is the longest, or if its place comes before
// its fact.
void spread_questions(Sample& sample, std::span<const Token> full_stop) {
  const std::vector<Token>& context = sample.input.context.tokens;
  std::vector<Branch>& branches = sample.input.branches;
  const int64_t step =
      std::min(std::ssize(context) / 16, kLongestQuestionStretch) / kQuestionPlaces;
  const auto longest =
      std::ranges::max_element(branches, {}, [](const Branch& one) { return one.tokens.size(); });
  for (int64_t i = 0; i < std::ssize(branches); ++i) {
    if (i == longest - branches.begin() || i % kQuestionPlaces == 0) continue;
    int64_t at =
        sentence_start(context, std::ssize(context) - i % kQuestionPlaces * step, full_stop);
    // Between a fact's two edges, it moves to the second.
    const auto edge = std::ranges::lower_bound(sample.facts, at);
    if ((edge - sample.facts.begin()) % 2 == 1) at = *edge;
    if (at >= sample.facts[2 * i + 1]) branches[i].at = at;
  }
}

void add_span(Sample& sample, Part part, int64_t begin, int64_t end) {
  if (begin < end) sample.input.sums[part].insert(sample.input.sums[part].end(), {begin, end});
}

// Sums over answers.
struct AnswerSums {
  double loss = 0;
  double guess_loss = 0;
  double tokens = 0;

  void add(const AnswerSums& more) {
    loss += more.loss;
    guess_loss += more.guess_loss;
    tokens += more.tokens;
  }
  Retrieval means() const { return {loss / tokens, guess_loss / tokens}; }
};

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
  Sample sample{.document = std::string(main_document(passage))};
  std::vector<Token>& context = sample.input.context.tokens;
  const auto append = [&](std::span<const Token> tokens) {
    context.insert(context.end(), tokens.begin(), tokens.end());
    return std::ssize(context) - std::ssize(tokens);
  };
  const auto append_text = [&](std::span<const Token> tokens) {
    const int64_t begin = std::max<int64_t>(append(tokens), 1);
    const int64_t end = std::ssize(context);
    if (!recipe.score_text) return;
    add_span(sample, kShortText, begin, std::min(end, recipe.short_length));
    add_span(sample, kText, std::max(begin, recipe.short_length), end);
  };
  const Chat chat = recipe.needles.count > 0 ? recipe.chat : Chat{};
  const std::vector<Token> suffix = tokenizer.midway().encode(chat.suffix);
  append(chat.opening(tokenizer));

  std::vector<Needle> needles =
      draw_needles(recipe.needles, index, passage.tokens, tokenizer, random);
  random.shuffle(needles);
  int64_t text_length = recipe.length - std::ssize(context) - std::ssize(suffix);
  int64_t longest_question = 0;
  for (const Needle& needle : needles) {
    text_length -= std::ssize(needle.tokens);
    longest_question = std::max(longest_question, std::ssize(needle.asked));
  }
  text_length -= longest_question;
  if (text_length < 1) {
    throw InputError(
        "{} needles and a question do not fit in {} tokens; use fewer --needles, "
        "a shorter --needle or --objective ppl",
        needles.size(), recipe.length);
  }
  const std::span<const Token> text = passage.tokens.first(text_length);
  const std::vector<Token> full_stop = tokenizer.encode("end.");
  const std::vector<int64_t> places =
      recipe.needles_at_start ? std::vector<int64_t>(needles.size())
                              : needle_places(std::ssize(needles), text, index, full_stop);
  int64_t used = 0;
  for (size_t i = 0; i < needles.size(); used = places[i++]) {
    append_text(text.subspan(used, places[i] - used));
    sample.facts.push_back(append(needles[i].tokens));
    sample.facts.push_back(std::ssize(context));
  }
  append_text(text.subspan(used));
  append(suffix);
  for (Needle& needle : needles) {
    // A branch's first token is never scored.
    sample.input.branches.push_back(
        {std::ssize(context), std::move(needle.asked), std::max<int64_t>(needle.value_begin, 1)});
    sample.kinds.emplace_back(needle.kind->name);
  }
  // A template's suffix stands between the context and every question.
  if (suffix.empty()) spread_questions(sample, full_stop);
  return sample;
}

double PartWeights::operator()(const PartLosses& losses) const {
  double sum = 0;
  for (int part = 0; part < kParts; ++part) sum += weights[part] * losses[part];
  return std::isfinite(sum) ? sum : NAN;
}

std::vector<const FactKind*> Calibration::retrieved_kinds() const {
  std::vector<const FactKind*> retrieved;
  for (const auto& [kind, found] : kinds) {
    if (found.retrieves()) retrieved.push_back(kind);
  }
  return retrieved;
}

Calibration calibrate(std::span<const Sample* const> samples, std::span<const PassResult> results) {
  std::vector<PartLosses> losses;
  std::map<const FactKind*, AnswerSums> by_kind;
  for (size_t i = 0; i < samples.size(); ++i) {
    const Sample& sample = *samples[i];
    losses.push_back(sample.losses(results[i]));
    for (size_t j = 0; j < sample.kinds.size(); ++j) {
      const FactKind& kind = find_fact_kind(sample.kinds[j]);
      by_kind[&kind].add({results[i].branches.at(j).loss, kind.guess_loss(),
                          static_cast<double>(sample.input.branches[j].scored_tokens())});
    }
  }
  Calibration calibration{mean_of(losses)[kText]};
  AnswerSums all;
  AnswerSums retrieved;
  for (const auto& [kind, sums] : by_kind) {
    calibration.kinds.emplace_back(kind, sums.means());
    all.add(sums);
    if (sums.means().retrieves()) retrieved.add(sums);
  }
  calibration.retrieval = (retrieved.tokens > 0 ? retrieved : all).means();
  return calibration;
}

PartWeights mixed_weights(const Calibration& calibration) {
  const double needle = calibration.text_loss / calibration.retrieval.guess_loss;
  return {{0.5, 0.5, calibration.retrieval.retrieves() ? 0.5 * needle : 0}};
}

}  // namespace ropesearch
