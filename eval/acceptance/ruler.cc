#include "eval/acceptance/ruler.h"

#include <fmt/ranges.h>

#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <nlohmann/json.hpp>
#include <set>

#include "eval/io/fields.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

// Each right answer costs a tokenisation of the whole question.
constexpr size_t kMostOutputs = 64;

std::vector<std::string> right_answers(const Json& line, bool any_one, const std::string& source) {
  const Json listed = line.value("outputs", Json());
  std::vector<std::string> outputs;
  for (const Json& one : listed)
    outputs.push_back(one.is_string() ? boost::trim_copy(one.get<std::string>()) : "");
  if (!listed.is_array() || outputs.empty() || outputs.size() > kMostOutputs ||
      std::ranges::count(outputs, "") > 0) {
    throw InputError("{}: expected \"outputs\", a list of 1 to {} answers as strings", source,
                     kMostOutputs);
  }
  const std::set distinct(outputs.begin(), outputs.end());
  if (any_one || distinct.size() < outputs.size()) return {distinct.begin(), distinct.end()};
  return {fmt::format("{}", fmt::join(outputs, ", "))};
}

ItemContext ask_for(const std::string& question, const std::vector<std::string>& answers,
                    const Chat& chat, const Tokenizer& tokenizer, const std::string& source) {
  const Tokenizer after_prefix = chat.prefix.empty() ? tokenizer : tokenizer.midway();
  std::vector<Branch> branches;
  for (const std::string& answer : answers) {
    branches.push_back(
        branch_of(0, question, (question.ends_with('\n') ? "" : " ") + answer, after_prefix));
    if (branches.back().scored_tokens() < 1) throw InputError("{}: it is a single token", source);
  }
  // The context is what they share. A branch has at least the token before its answer.
  const std::vector<Token> first = branches.front().tokens;
  int64_t shared = std::ssize(first);
  for (const Branch& branch : branches) {
    const int64_t same = std::ranges::mismatch(first, branch.tokens).in1 - first.begin();
    shared = std::min({shared, same, branch.first_scored - 1});
  }
  std::vector<Token> context = chat.opening(tokenizer);
  context.insert(context.end(), first.begin(), first.begin() + shared);
  for (Branch& branch : branches) {
    branch = {std::ssize(context),
              {branch.tokens.begin() + shared, branch.tokens.end()},
              branch.first_scored - shared};
  }
  return {.input = {.context = {std::move(context)}, .branches = std::move(branches)},
          .items = {{.alternatives = std::ssize(answers) - 1}}};
}

}  // namespace

std::string ruler_task_name(const fs::path& path) {
  const fs::path whole = fs::absolute(path).lexically_normal();
  return (path.stem() == "validation" ? whole.parent_path().filename() : path.stem()).string();
}

std::vector<ItemContext> read_ruler(const fs::path& path, const Chat& chat,
                                    const Tokenizer& tokenizer) {
  const bool any_one = boost::istarts_with(ruler_task_name(path), "qa");
  std::vector<ItemContext> items;
  read_json_lines(path, [&](const Json& json, const std::string& source) {
    const Fields line(json, source);
    std::string question = line.text("input") + chat.suffix + line.text("answer_prefix", "");
    const std::vector<std::string> answers = right_answers(json, any_one, source);
    question.erase(question.find_last_not_of(' ') + 1);
    if (question.empty()) throw InputError("{}: \"input\" is empty", source);
    items.push_back(ask_for(question, answers, chat, tokenizer, source));
  });
  if (items.empty())
    throw InputError("{}: empty; expected a JSON object on each line", path.string());
  return items;
}

}  // namespace ropesearch
