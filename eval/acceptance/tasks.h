// The acceptance tasks: what each plants in a context, and what it then asks.
#pragma once

#include <functional>
#include <span>

#include "eval/tasks/needle.h"

namespace ropesearch {

// Filler that a task makes itself.
struct Filling {
  std::string text;
  int64_t book_tokens = 0;  // About as many follow the text.
};

// An item in words. It does not depend on the length, so the short control is the same item.
struct Draft {
  std::string header;
  std::vector<std::string> before;  // Other facts, which keep their order.
  std::string fact;                 // The one that holds the answer.
  std::vector<std::string> after;
  std::string question;  // It ends with the words before the answer, and never with a space.
  std::string answer;    // With its leading space, if it has one, and a terminator.
  std::string value;     // What no filler may contain.
  std::vector<std::string> decoys;         // Wrong answers, to measure a margin against.
  std::function<Filling(Random&)> filler;  // If empty, the book.
  double depth = 0;                        // Of the fact, from 0 at the start to 1 at the end.

  std::string asked;  // The question as a person would put it.
  // Where the answer has several parts: each of them, and the other orders that are right too.
  std::vector<std::string> parts;
  std::vector<std::string> alternatives;
  std::vector<std::string> also;  // More facts that hold the answer, at any depth.
  // Where the filler holds the answer, and no fact does: one that does not.
  std::function<Filling(Random&)> empty_filler;
};

inline constexpr int64_t kMostItemsInContext = 10;

// What all the items of a context are drafted from.
struct Brief {
  int64_t variant = 0;
  int64_t most_keys = 4;
  std::string wording = kDefaultNeedle;
};

// And one of them.
struct ItemBrief : Brief {
  double depth = 0;
  int64_t items = 1;                  // In its context.
  std::span<const std::string> keys;  // At least two, which no other item of the context uses.
};

// Whether the items of a task can be told apart in one context.
enum class Sharing { never, always, if_keyed };

struct Task {
  std::string_view name;
  Draft (*draft)(const ItemBrief& brief, Random& random);
  Sharing sharing = Sharing::never;
  bool reads_text = true;  // Or else it makes all its filler.

  // How many items one context can hold.
  int64_t most_items(const std::string& wording) const;
  // The items of one context, one at each depth. They have the same header and filler.
  std::vector<Draft> draft_context(const Brief& brief, std::span<const double> depths,
                                   Random& random) const;
};

std::span<const Task> all_tasks();

}  // namespace ropesearch
