// The acceptance tasks: what each plants in a context, and what it then asks.
#pragma once

#include <functional>
#include <span>

#include "eval/tasks/needle.h"

namespace ropesearch {

// Filler that a task makes itself.
struct Unit {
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
  std::vector<std::string> decoys;      // Wrong answers, to measure a margin against.
  std::function<Unit(Random&)> filler;  // If empty, the book.
};

struct Brief {
  int64_t index = 0;
  double depth = 0;  // Of the fact, from 0 at the start to 1 at the end.
  int64_t most_keys = 4;
  std::string wording = kDefaultNeedle;
};

struct Task {
  std::string_view name;
  Draft (*draft)(const Brief& brief, Random& random);
};

std::span<const Task> all_tasks();

}  // namespace ropesearch
