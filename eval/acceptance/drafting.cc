#include "eval/acceptance/drafting.h"

#include <boost/algorithm/string/replace.hpp>

namespace ropesearch {

std::string from_alphabet(std::string_view alphabet, int count, Random& random) {
  std::string text;
  while (count-- > 0) text += random.pick(alphabet);
  return text;
}

std::string digits(int count, Random& random) {
  const std::string first = from_alphabet("123456789", 1, random);
  return first + from_alphabet("0123456789", count - 1, random);
}

std::string invented_name(Random& random) {
  std::string name = from_alphabet("BDFGKLMNPRSTVZ", 1, random);
  for (int syllable = 0; syllable < 3; ++syllable) {
    name += from_alphabet("aeiou", 1, random);
    name += from_alphabet("dklmnrstv", 1, random);
  }
  return name;
}

Draft stated(const std::string& lead, const std::string& value, const std::string& tail) {
  const size_t words = lead.find_last_not_of(' ') + 1;
  size_t terminator = 1;
  while ((tail[terminator] & 0xC0) == 0x80) ++terminator;
  return {.fact = lead + value + tail,
          .question = lead.substr(0, words),
          .answer = lead.substr(words) + value + tail.substr(0, terminator),
          .value = value,
          .asked = question_about(lead)};
}

Draft worded(const std::string& wording, const std::string& key, const std::string& value) {
  const size_t slot = wording.find("{value}");
  const auto with_key = [&](const std::string& text) {
    return boost::replace_all_copy(text, "{key}", key);
  };
  const std::string tail = with_key(wording.substr(slot + 7));
  Draft draft = stated(" " + with_key(wording.substr(0, slot)), value, tail.empty() ? "." : tail);
  if (wording == kDefaultNeedle) draft.asked = with_key("What is the code for {key}?");
  return draft;
}

Draft asking(Draft draft, std::string question) {
  draft.asked = std::move(question);
  return draft;
}

}  // namespace ropesearch
