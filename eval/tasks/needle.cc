#include "eval/tasks/needle.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <map>
#include <numeric>
#include <set>

#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr std::string_view kKey = "{key}";
constexpr std::string_view kValue = "{value}";

Needle make_needle(const FactKind& kind, const Wording& wording, const std::string& key,
                   const std::string& value, const NeedleRecipe& recipe,
                   const Tokenizer& tokenizer) {
  const std::string statement = recipe.wording.value_or(wording.statement);
  const size_t slot = statement.find(kValue);
  const auto with_key = [&](const std::string& text) {
    return boost::replace_all_copy(text, kKey, key);
  };
  const std::string lead = with_key(statement.substr(0, slot));
  const std::string rest = value + with_key(statement.substr(slot + kValue.size()));
  std::string before = " " + lead;
  const Tokenizer midway = tokenizer.midway();
  Needle needle{&kind, midway.encode(before + rest)};
  if (recipe.after_question) {
    before = std::string(kBeforeQuestion) +
             (recipe.wording ? question_about(lead) : with_key(wording.question)) +
             *recipe.after_question + lead;
  }
  const std::vector<size_t> ends = midway.token_ends(before + rest);
  needle.asked = midway.encode(before + rest);
  needle.asked.resize(std::ranges::lower_bound(ends, before.size() + value.size()) - ends.begin() +
                      1);
  needle.value_begin = std::ranges::upper_bound(ends, before.size()) - ends.begin();
  return needle;
}

// After a space or without one.
bool holds(std::span<const Token> text, const std::string& value, const Tokenizer& tokenizer) {
  return std::ranges::any_of(std::array{value, " " + value}, [&](const std::string& written) {
    const std::vector<Token> tokens = tokenizer.midway().encode(written);
    return std::search(text.begin(), text.end(), tokens.begin(), tokens.end()) != text.end();
  });
}

const FactKind& kind_in_turn(const NeedleRecipe& recipe, int64_t turn) {
  const std::span<const FactKind> all = all_fact_kinds();
  if (recipe.wording) return all.front();
  if (recipe.kinds.empty()) return all[turn % std::ssize(all)];
  return *recipe.kinds[turn % std::ssize(recipe.kinds)];
}

}  // namespace

std::string question_about(const std::string& lead) {
  return fmt::format(R"(What follows "{}" in the text?)", boost::trim_copy(lead));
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

int64_t default_needles(const std::optional<std::string>& wording) {
  return !wording || wording->find(kKey) < wording->find(kValue) ? kDefaultNeedles : 1;
}

NeedleRecipe fit_needles(NeedleRecipe recipe, int64_t length, const Tokenizer& tokenizer) {
  constexpr int64_t kMeasured = 256;
  Random random(0, "needle size");
  int64_t longest = 0;
  std::map<const FactKind*, std::vector<int64_t>> sizes;
  for (int64_t drawn = 0; drawn < kMeasured && recipe.count > 0; drawn += recipe.count) {
    for (const Needle& needle : draw_needles(recipe, drawn, {}, tokenizer, random))
      longest = std::max(longest, sizes[needle.kind].emplace_back(needle.size()));
  }
  recipe.longest = longest;
  if (2 * longest >= length) recipe.count = 0;
  // All may be of the longest kind, if the model retrieves no other.
  int64_t usual = 0;
  for (const auto& [kind, all] : sizes)
    usual = std::max(usual, ceil_div(std::reduce(all.begin(), all.end()), std::ssize(all)));
  recipe.tokens = std::min(
      {recipe.count * longest, recipe.count * usual + longest, std::max(length / 3, longest)});
  return recipe;
}

std::vector<Needle> draw_needles(const NeedleRecipe& recipe, int64_t index,
                                 std::span<const Token> text, const Tokenizer& tokenizer,
                                 Random& random) {
  constexpr int kTries = 256;
  std::vector<std::string> keys = draw_keys(recipe.count, random);
  std::vector<Needle> needles;
  std::set<std::string> values;
  int64_t left = recipe.tokens;
  for (int tries = 0; needles.size() < keys.size();) {
    const FactKind& kind = kind_in_turn(recipe, index + std::ssize(needles));
    if (++tries > kTries) {
      throw InputError("no {} was found that --data lacks and that fits; try --objective ppl",
                       kind.name);
    }
    const Wording& wording = random.pick(kind.wordings);
    const std::string value = kind.draw_value(random);
    if (holds(text, value, tokenizer) || !values.insert(value).second) continue;
    Needle needle = make_needle(kind, wording, keys[needles.size()], value, recipe, tokenizer);
    if (needle.size() <= left) {
      left -= needle.size();
      needles.push_back(std::move(needle));
      tries = 0;
    } else if (needles.empty()) {
      keys = draw_keys(recipe.count, random);
    } else {
      break;
    }
  }
  return needles;
}

}  // namespace ropesearch
