#include "eval/tasks/needle.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr std::string_view kKey = "{key}";
constexpr std::string_view kValue = "{value}";

constexpr const char* kKeys[] = {
    "anchor", "badger", "copper", "dolphin", "ember",   "falcon",  "granite", "heron",
    "indigo", "jasper", "kettle", "lantern", "marble",  "nutmeg",  "otter",   "pepper",
    "quartz", "raven",  "saddle", "thistle", "umber",   "velvet",  "walnut",  "yarrow",
    "zephyr", "cactus", "bronze", "glacier", "trumpet", "sparrow", "meadow",  "pumpkin"};

Needle make_needle(const std::string& wording, const char* key, int64_t value,
                   const Tokenizer& tokenizer) {
  const size_t slot = wording.find(kValue);
  const auto with_key = [&](const std::string& text) {
    return boost::replace_all_copy(text, kKey, key);
  };
  const std::string before = " " + with_key(wording.substr(0, slot));
  const std::string digits = std::to_string(value);
  const std::string sentence = before + digits + with_key(wording.substr(slot + kValue.size()));
  const std::vector<size_t> ends = tokenizer.token_ends(sentence);
  return {tokenizer.encode(sentence), std::ranges::upper_bound(ends, before.size()) - ends.begin(),
          std::ranges::lower_bound(ends, before.size() + digits.size()) - ends.begin() + 1};
}

}  // namespace

std::vector<Token> Chat::opening(const Tokenizer& tokenizer) const {
  std::vector<Token> tokens = tokenizer.encode(prefix);
  const std::optional<Token> bos = tokenizer.bos();
  if (bos && (tokens.empty() || tokens.front() != *bos)) tokens.insert(tokens.begin(), *bos);
  return tokens;
}

void check_wording(const std::string& wording, int64_t count) {
  const size_t slot = wording.find(kValue);
  if (slot == 0 || slot == std::string::npos || slot != wording.rfind(kValue)) {
    throw InputError(R"(--needle "{}": expected some words and then {} once, as in "{}")", wording,
                     kValue, kDefaultNeedle);
  }
  if (count > 1 && wording.find(kKey) > slot) {
    throw InputError(R"(--needle "{}": {} needles need {} before {}; add it, or use --needles 1)",
                     wording, count, kKey, kValue);
  }
}

std::vector<Needle> draw_needles(const std::string& wording, int64_t count,
                                 const Tokenizer& tokenizer, Random& random) {
  std::vector<const char*> keys(std::begin(kKeys), std::end(kKeys));
  random.shuffle(keys);
  std::vector<Needle> needles(count);
  for (int64_t i = 0; i < count; ++i) {
    needles[i] = make_needle(wording, keys.at(i), random.between(1'000'000, 9'999'999), tokenizer);
  }
  return needles;
}

}  // namespace ropesearch
