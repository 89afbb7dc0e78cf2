#include "eval/acceptance/aggregation.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>

#include "eval/acceptance/drafting.h"

namespace ropesearch {
namespace {

using Strings = std::vector<std::string>;

constexpr int kParts = 3;

// All different.
Strings several(int count, const std::function<std::string()>& draw) {
  Strings drawn;
  while (std::ssize(drawn) < count) {
    if (std::string one = draw(); std::ranges::count(drawn, one) == 0)
      drawn.push_back(std::move(one));
  }
  return drawn;
}

std::string invented_word(Random& random) { return boost::to_lower_copy(invented_name(random)); }

std::string listed(const Strings& parts) { return fmt::format(" {}.", fmt::join(parts, ", ")); }

// Its answer is the parts, in any order.
Draft gathering(Strings parts, std::string question, std::string asked) {
  Draft draft{.question = std::move(question),
              .answer = listed(parts),
              .value = parts.front(),
              .asked = std::move(asked),
              .parts = parts};
  std::ranges::sort(parts);
  do {
    if (listed(parts) != draft.answer) draft.alternatives.push_back(listed(parts));
  } while (std::ranges::next_permutation(parts).found);
  return draft;
}

// Each unit of it has every word as often as `counts` says, and the rest once.
std::function<Filling(Random&)> shuffled(const Strings& words, const std::vector<int>& counts) {
  Strings deck;
  for (size_t i = 0; i < words.size(); ++i)
    deck.insert(deck.end(), i < counts.size() ? counts[i] : 1, words[i]);
  return [deck](Random& random) {
    Strings order = deck;
    random.shuffle(order);
    return Filling{fmt::format(" {}", fmt::join(order, " "))};
  };
}

}  // namespace

Draft multi_value(const ItemBrief& brief, Random& random) {
  const std::string& key = brief.keys[0];
  const Strings values = several(kParts, [&] { return digits(6, random); });
  Draft draft = gathering(values, fmt::format(" The three badges that {} was given are", key),
                          fmt::format("Which three badges was {} given?", key));
  for (const std::string& value : values)
    draft.also.push_back(fmt::format(" One badge that {} was given is {}.", key, value));
  draft.fact = draft.also.front();
  draft.also.erase(draft.also.begin());
  return draft;
}

Draft multi_query(const ItemBrief& brief, Random& random) {
  const Strings values = several(kParts, [&] { return digits(6, random); });
  const auto fact = [&](int index) {
    return fmt::format(" The locker of {} is {}.", brief.keys[index], values[index]);
  };
  const std::string keys = fmt::format("{} and {}", brief.keys[0], brief.keys[1]);
  Draft draft{.fact = fact(0),
              .question = fmt::format(" The lockers of {} are", keys),
              .answer = fmt::format(" {} and {}.", values[0], values[1]),
              .value = values[0],
              .asked = fmt::format("What are the lockers of {}?", keys),
              .parts = {values[0], values[1]},
              .also = {fact(1)}};
  (brief.depth < 0.5 ? draft.after : draft.before) = {fact(2)};
  return draft;
}

// Two chains, link by link. The fact is the last link of the one that is asked for.
Draft variables(const ItemBrief& /*brief*/, Random& random) {
  const Strings numbers = several(2, [&] { return digits(5, random); });
  const Strings names =
      several(2 * kParts, [&] { return from_alphabet("BCDFGHJKLMNPQRSTVWXZ", 5, random); });
  Draft draft = gathering(
      {names[4], names[2], names[0]},
      fmt::format(" The three names that stand for {} are", numbers[0]),
      fmt::format("Which three names stand for {}, directly or through another name?", numbers[0]));
  for (int i = 0; i < 2 * kParts; ++i) {
    const std::string link =
        fmt::format(" Let {} be {}.", names[i], i < 2 ? numbers[i] : names[i - 2]);
    if (i == 4) {
      draft.fact = link;
    } else {
      (i < 4 ? draft.before : draft.after).push_back(link);
    }
  }
  return draft;
}

// Three words come a fixed number of times, however many others come once.
Draft common_words(const ItemBrief& /*brief*/, Random& random) {
  constexpr int kTimes = 6;
  const Strings words = several(kParts, [&] { return invented_word(random); });
  Draft draft = gathering(words, "\nThe three words that come most often in that list are",
                          "Which three words come most often in the list?");
  draft.header = "A list:";
  for (int i = 0; i < kParts * kTimes; ++i) draft.also.push_back(" " + words[i % kParts]);
  draft.filler = [](Random& from) { return Filling{" " + invented_word(from)}; };
  return draft;
}

// A few words make up all of the list, and the leaders' counts grow with it.
Draft frequent_words(const ItemBrief& /*brief*/, Random& random) {
  constexpr int kWords = 12;
  const Strings words = several(kParts + kWords, [&] { return invented_word(random); });
  Draft draft = gathering({words.begin(), words.begin() + kParts},
                          "\nThe three most frequent words of that list are",
                          "Which are the three most frequent words of the list?");
  draft.header = "A list:";
  draft.filler = shuffled(words, {8, 6, 4});
  draft.empty_filler = shuffled({words.begin() + kParts, words.end()}, {});
  return draft;
}

}  // namespace ropesearch
