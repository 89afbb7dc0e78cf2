// The pieces that the acceptance tasks are drafted from.
#pragma once

#include "eval/acceptance/tasks.h"

namespace ropesearch {

std::string from_alphabet(std::string_view alphabet, int count, Random& random);
std::string digits(int count, Random& random);
std::string invented_name(Random& random);

// The fact is `lead`, the value and `tail`. The question repeats `lead`, and the answer ends with
// the first character of `tail`.
Draft stated(const std::string& lead, const std::string& value, const std::string& tail = ".");
// In a wording with {key} and {value}.
Draft worded(const std::string& wording, const std::string& key, const std::string& value);

Draft asking(Draft draft, std::string question);

}  // namespace ropesearch
