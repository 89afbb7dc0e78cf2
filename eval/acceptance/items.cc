#include "eval/acceptance/items.h"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/trim.hpp>

#include "kernels/error.h"

namespace ropesearch {
namespace {

using Tokens = std::vector<Token>;

constexpr int64_t kLongestSentence = 32;
constexpr int64_t kLeastFiller = 16;
// What a generation may take beyond the answer. In a chat, a model answers in words of its own.
constexpr int64_t kSpareTokens = 8;
constexpr int64_t kSpareTokensInChat = 32;

void append(Tokens& to, std::span<const Token> tokens) {
  to.insert(to.end(), tokens.begin(), tokens.end());
}

// Text of an exact length, with the places between its units, where a fact may go.
struct Filler {
  Tokens tokens;
  std::vector<int64_t> gaps;
};

Filler make_filler(std::span<const Draft> drafts, int64_t length, bool without_answers,
                   std::span<const Token> book, const Tokenizer& tokenizer, Random& random) {
  const Token full_stop = tokenizer.encode("end.").back();
  std::vector<std::array<Tokens, 2>> values;
  for (const Draft& draft : drafts)
    values.push_back({tokenizer.encode(draft.value), tokenizer.encode(" " + draft.value)});
  const bool holds_answer = drafts.front().empty_filler != nullptr;
  const auto& fill =
      holds_answer && without_answers ? drafts.front().empty_filler : drafts.front().filler;
  Filler filler;
  size_t read = 0;
  for (int64_t refused = 0; std::ssize(filler.tokens) < length;) {
    const Filling own = fill ? fill(random) : Filling{"", 1};
    Tokens unit = tokenizer.encode(own.text);
    for (int64_t i = 1; own.book_tokens > 0 && i < own.book_tokens + kLongestSentence; ++i) {
      unit.push_back(book[read++ % book.size()]);
      if (i >= own.book_tokens && unit.back() == full_stop) break;
    }
    const auto holds = [&](const Tokens& value) {
      return std::search(unit.begin(), unit.end(), value.begin(), value.end()) != unit.end();
    };
    size_t held = 0;
    while (held < drafts.size() && own.text.find(drafts[held].value) == std::string::npos &&
           std::ranges::none_of(values[held], holds))
      ++held;
    if (held < drafts.size() && !holds_answer) {
      if (++refused > length)
        throw InputError("--data is full of \"{}\", which is an answer", drafts[held].value);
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

struct Fact {
  Tokens tokens;
  size_t draft = 0;
  bool answers = false;  // It holds its draft's answer.
  int64_t gap = 0;
};

// Draft by draft, in each one's order.
std::vector<Fact> facts_of(std::span<const Draft> drafts, bool without_answers,
                           const Tokenizer& tokenizer) {
  std::vector<Fact> facts;
  for (size_t index = 0; index < drafts.size(); ++index) {
    const Draft& draft = drafts[index];
    for (const std::string& fact : draft.before) facts.push_back({tokenizer.encode(fact), index});
    facts.push_back({without_answers ? Tokens{} : tokenizer.encode(draft.fact), index, true});
    for (const std::string& fact : draft.after) facts.push_back({tokenizer.encode(fact), index});
    for (const std::string& fact : draft.also)
      facts.push_back({without_answers ? Tokens{} : tokenizer.encode(fact), index});
  }
  return facts;
}

// The gap nearest to each draft's depth takes its answer, and its other facts fall on their own
// side. It leaves `facts` in the context's order.
void place(std::vector<Fact>& facts, std::span<const Draft> drafts, const Filler& filler,
           Random& random) {
  auto fact = facts.begin();
  for (const Draft& draft : drafts) {
    const double wanted = draft.depth * static_cast<double>(filler.tokens.size());
    const auto distance = [&](int64_t gap) { return std::abs(static_cast<double>(gap) - wanted); };
    const int64_t own = std::ranges::min_element(filler.gaps, {}, distance) - filler.gaps.begin();
    std::vector<int64_t> places = {own};
    for (size_t i = 0; i < draft.before.size(); ++i) places.push_back(random.between(0, own));
    for (size_t i = 0; i < draft.after.size(); ++i)
      places.push_back(random.between(own, std::ssize(filler.gaps) - 1));
    std::ranges::sort(places);
    for (size_t i = 0; i < draft.also.size(); ++i)
      places.push_back(random.between(0, std::ssize(filler.gaps) - 1));
    for (const int64_t index : places) fact++->gap = filler.gaps[index];
  }
  std::ranges::stable_sort(facts, {}, &Fact::gap);
}

}  // namespace

Branch branch_of(int64_t at, const std::string& question, const std::string& answer,
                 const Tokenizer& tokenizer) {
  const std::vector<size_t> ends = tokenizer.token_ends(question + answer);
  return {at, tokenizer.encode(question + answer),
          std::max<int64_t>(std::ranges::upper_bound(ends, question.size()) - ends.begin(), 1)};
}

int64_t Item::best_branch(const PassResult& result) const {
  const auto rank = [&](int64_t one) {
    return std::pair(!result.branches.at(one).right, result.branches.at(one).loss);
  };
  int64_t best = branch;
  for (int64_t other = branch + decoys + 1; other <= branch + decoys + alternatives; ++other) {
    if (rank(other) < rank(best)) best = other;
  }
  return best;
}

double Item::score(const std::string& output) const {
  const auto found = std::ranges::count_if(
      parts, [&](const std::string& part) { return boost::icontains(output, part); });
  if (any_one) return found > 0 ? 1 : 0;
  return static_cast<double>(found) / static_cast<double>(parts.size());
}

int64_t ItemContext::length() const {
  int64_t longest = 0;
  for (const Branch& branch : input.branches)
    longest = std::max(longest, branch.at + std::ssize(branch.tokens) + branch.generate);
  return longest;
}

Tokens ItemContext::tokens_of(int64_t branch) const {
  Tokens tokens = input.context.tokens;
  append(tokens, input.branches.at(branch).tokens);
  return tokens;
}

ItemContext ask(std::span<const Draft> drafts, int64_t at, const Asking& asking,
                const Tokenizer& tokenizer) {
  const std::optional<ChatFrame>& frame = asking.chat.frame;
  ItemContext asked{.is_turn = frame.has_value()};
  std::vector<Branch>& branches = asked.input.branches;
  for (const Draft& draft : drafts) {
    Item& item = asked.items.emplace_back(Item{std::ssize(branches), std::ssize(draft.decoys),
                                               draft.depth, 0, std::ssize(draft.alternatives)});
    const std::string question =
        frame ? std::string(kBeforeQuestion) + draft.asked : draft.question;
    const std::string prompt = frame ? question + frame->after : question;
    // The answer is scored after the words that would lead up to it.
    const std::string lead = frame ? prompt + boost::trim_left_copy(draft.question) : prompt;
    branches.push_back(branch_of(at, lead, draft.answer, tokenizer));
    for (const auto* others : {&draft.decoys, &draft.alternatives}) {
      for (const std::string& other : *others)
        branches.push_back(branch_of(at, lead, other, tokenizer));
    }
    if (!asking.generate) continue;
    Branch generating{at, tokenizer.encode(prompt)};
    generating.generate = std::ssize(branches[item.branch].tokens) - std::ssize(generating.tokens) +
                          (frame ? kSpareTokensInChat : kSpareTokens);
    item.prompt = std::ssize(branches);
    item.question = question;
    item.parts = draft.parts.empty() ? std::vector{draft.value} : draft.parts;
    branches.push_back(std::move(generating));
    asked.input.outputs.stop_tokens = asking.stop_tokens;
  }
  return asked;
}

std::optional<ItemContext> lay_out(std::span<const Draft> drafts, const Layout& layout,
                                   std::span<const Token> book, const Tokenizer& tokenizer,
                                   Random& random) {
  const Tokenizer midway = tokenizer.midway();
  const Chat& chat = layout.asking.chat;
  const int64_t end = layout.length - ask(drafts, 0, layout.asking, midway).length();
  ItemContext asked = ask(drafts, end, layout.asking, midway);
  std::vector<Fact> facts = facts_of(drafts, layout.without_facts, midway);
  Tokens& context = asked.input.context.tokens = chat.opening(tokenizer);
  const size_t opening = context.size();
  append(context, (chat.opens_with_text() ? midway : tokenizer).encode(drafts.front().header));
  const Tokens suffix = midway.encode(chat.suffix);
  int64_t room = end - std::ssize(context) - std::ssize(suffix);
  for (const Fact& fact : facts) room -= std::ssize(fact.tokens);
  if (room < kLeastFiller * std::ssize(drafts)) return std::nullopt;

  const Filler filler = make_filler(drafts, room, layout.without_facts, book, midway, random);
  place(facts, drafts, filler, random);
  int64_t used = 0;
  for (const Fact& fact : facts) {
    append(context, std::span(filler.tokens).subspan(used, fact.gap - used));
    used = fact.gap;
    if (fact.answers) asked.items[fact.draft].fact_begin = std::ssize(context);
    append(context, fact.tokens);
  }
  append(context, std::span(filler.tokens).subspan(used));
  if (layout.asking.generate) {
    const std::string body =
        (chat.opens_with_text() ? midway : tokenizer).decode(std::span(context).subspan(opening));
    asked.text = (chat.frame ? std::string(kInstruction) : chat.prefix) + body + chat.suffix;
  }
  append(context, suffix);
  return asked;
}

}  // namespace ropesearch
