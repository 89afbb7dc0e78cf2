#include "eval/acceptance/items.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "eval/io/fields.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

using Tokens = std::vector<Token>;

constexpr int64_t kLongestSentence = 32;
constexpr int64_t kLeastFiller = 16;

void append(Tokens& to, std::span<const Token> tokens) {
  to.insert(to.end(), tokens.begin(), tokens.end());
}

// Question and answer are tokenised together, and every token that overlaps the answer is scored.
Sample ask(Tokens context, const std::string& question, const std::string& answer,
           const Tokenizer& tokenizer) {
  const std::vector<size_t> ends = tokenizer.token_ends(question + answer);
  const int64_t first =
      std::ssize(context) + (std::ranges::upper_bound(ends, question.size()) - ends.begin());
  append(context, tokenizer.encode(question + answer));
  Sample sample;
  sample.input.sums[kNeedle] = {std::max<int64_t>(first, 1), std::ssize(context)};
  sample.input.context.tokens = std::move(context);
  sample.input.outputs.first_choices = true;
  return sample;
}

// Text of an exact length, with the places between its units, where a fact may go.
struct Filler {
  Tokens tokens;
  std::vector<int64_t> gaps;
};

Filler make_filler(const Draft& draft, int64_t length, std::span<const Token> book,
                   const Tokenizer& tokenizer, Random& random) {
  const Token full_stop = tokenizer.encode("end.").back();
  const Tokens values[] = {tokenizer.encode(draft.value), tokenizer.encode(" " + draft.value)};
  Filler filler;
  size_t read = 0;
  for (int64_t refused = 0; std::ssize(filler.tokens) < length;) {
    const Unit own = draft.filler ? draft.filler(random) : Unit{"", 1};
    Tokens unit = tokenizer.encode(own.text);
    for (int64_t i = 1; own.book_tokens > 0 && i < own.book_tokens + kLongestSentence; ++i) {
      unit.push_back(book[read++ % book.size()]);
      if (i >= own.book_tokens && unit.back() == full_stop) break;
    }
    const auto holds = [&](const Tokens& value) {
      return std::search(unit.begin(), unit.end(), value.begin(), value.end()) != unit.end();
    };
    if (own.text.find(draft.value) != std::string::npos || std::ranges::any_of(values, holds)) {
      if (++refused > length)
        throw InputError("--data is full of \"{}\", which is an answer", draft.value);
      continue;
    }
    append(filler.tokens, unit);
    filler.gaps.push_back(std::ssize(filler.tokens));
  }
  // The first unit is the one that is cut, so that the question follows a whole one.
  const int64_t excess = std::ssize(filler.tokens) - length;
  filler.tokens.erase(filler.tokens.begin(), filler.tokens.begin() + excess);
  for (int64_t& gap : filler.gaps) gap = std::max<int64_t>(gap - excess, 0);
  filler.gaps.insert(filler.gaps.begin(), 0);
  return filler;
}

}  // namespace

bool Item::matches(std::span<const Token> choices) const {
  const int64_t count = sample.scored_tokens(kNeedle);
  return std::ranges::equal(choices.last(count),
                            std::span(sample.input.context.tokens).last(count));
}

std::optional<Item> lay_out(const Draft& draft, const Layout& layout, std::span<const Token> book,
                            const Tokenizer& tokenizer, Random& random) {
  std::vector<Tokens> facts;
  facts.reserve(draft.before.size() + 1 + draft.after.size());
  for (const std::string& fact : draft.before) facts.push_back(tokenizer.encode(fact));
  facts.push_back(layout.without_fact ? Tokens{} : tokenizer.encode(draft.fact));
  for (const std::string& fact : draft.after) facts.push_back(tokenizer.encode(fact));
  Tokens context = layout.chat.opening(tokenizer);
  append(context, tokenizer.encode(draft.header));
  const Tokens suffix = tokenizer.encode(layout.chat.suffix);
  int64_t room = layout.length - std::ssize(context) - std::ssize(suffix) -
                 std::ssize(tokenizer.encode(draft.question + draft.answer));
  for (const Tokens& fact : facts) room -= std::ssize(fact);
  if (room < kLeastFiller) return std::nullopt;

  const auto [filler, gaps] = make_filler(draft, room, book, tokenizer, random);
  const double wanted = layout.depth * static_cast<double>(room);
  const auto distance = [&](int64_t gap) { return std::abs(static_cast<double>(gap) - wanted); };
  const int64_t own_gap = std::ranges::min_element(gaps, {}, distance) - gaps.begin();
  std::vector<int64_t> places = {own_gap};
  for (size_t i = 0; i < draft.before.size(); ++i) places.push_back(random.between(0, own_gap));
  for (size_t i = 0; i < draft.after.size(); ++i)
    places.push_back(random.between(own_gap, std::ssize(gaps) - 1));
  std::ranges::sort(places);

  Item item;
  int64_t used = 0;
  for (size_t i = 0; i < facts.size(); used = gaps[places[i++]]) {
    append(context, std::span(filler).subspan(used, gaps[places[i]] - used));
    if (i == draft.before.size()) item.fact_begin = std::ssize(context);
    append(context, facts[i]);
  }
  append(context, std::span(filler).subspan(used));
  append(context, suffix);
  for (const std::string& decoy : draft.decoys)
    item.decoys.push_back(ask(context, draft.question, decoy, tokenizer));
  item.sample = ask(std::move(context), draft.question, draft.answer, tokenizer);
  return item;
}

std::vector<Item> read_ruler(const fs::path& path, const Chat& chat, const Tokenizer& tokenizer) {
  std::vector<Item> items;
  read_json_lines(path, [&](const Json& json, const std::string& source) {
    const Fields line(json, source);
    const std::string input = line.text("input");
    const Json outputs = json.value("outputs", Json());
    const auto is_answer = [](const Json& one) {
      return one.is_string() && !one.get<std::string>().empty();
    };
    if (!outputs.is_array() || outputs.empty() || !std::ranges::all_of(outputs, is_answer)) {
      throw InputError("{}: expected \"outputs\", a list of answers as strings", source);
    }
    std::string question = input + chat.suffix + line.text("answer_prefix", "");
    question.erase(question.find_last_not_of(' ') + 1);
    if (question.empty()) throw InputError("{}: \"input\" is empty", source);
    std::string answer;
    for (const Json& output : outputs) {
      answer += !answer.empty() ? ", " : question.ends_with('\n') ? "" : " ";
      answer += output.get<std::string>();
    }
    items.push_back({ask(chat.opening(tokenizer), question, answer, tokenizer)});
    if (items.back().sample.length() < 2) throw InputError("{}: it is a single token", source);
  });
  if (items.empty())
    throw InputError("{}: empty; expected a JSON object on each line", path.string());
  return items;
}

}  // namespace ropesearch
