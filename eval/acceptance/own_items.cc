#include "eval/acceptance/own_items.h"

#include <fmt/ranges.h>

#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <nlohmann/json.hpp>
#include <set>

#include "eval/io/fields.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

// Each right answer costs a tokenisation of the whole prompt.
constexpr size_t kMostAnswers = 64;
constexpr size_t kMostQuestions = 16;  // In one context.
constexpr int64_t kMostTokens = int64_t{1} << 28;

// One line.
struct Question {
  std::string source;
  std::string text;      // What it may share with others.
  std::string question;  // The rest of the prompt, or of the user's turn.
  std::string lead;      // What a scored answer follows, after that turn.
  bool is_turn = false;
  std::vector<std::string> parts;
  bool any_one = false;
  int64_t generate = 64;
};

// RULER's files leave room for so many tokens.
int64_t ruler_allowance(const std::string& task) {
  for (const auto& [start, tokens] :
       {std::pair{"niah", 128}, {"vt", 30}, {"cwe", 120}, {"fwe", 50}, {"qa", 32}}) {
    if (boost::istarts_with(task, start)) return tokens;
  }
  return Question{}.generate;
}

std::vector<std::string> answers_in(const Json& line, const char* key, const std::string& source) {
  const Json listed = line.value(key, Json());
  std::vector<std::string> answers;
  for (const Json& one : listed)
    answers.push_back(one.is_string() ? boost::trim_copy(one.get<std::string>()) : "");
  if (!listed.is_array() || answers.empty() || answers.size() > kMostAnswers ||
      std::ranges::count(answers, "") > 0) {
    throw InputError("{}: expected \"{}\", a list of 1 to {} answers as strings", source, key,
                     kMostAnswers);
  }
  return answers;
}

Question of_ruler(const Json& json, const std::string& source, const std::string& task,
                  const Asking& asking, const Tokenizer& tokenizer) {
  const Fields line(json, source);
  const Chat& chat = asking.chat;
  const std::string input = line.text("input");
  const std::string prefix = boost::trim_right_copy_if(line.text("answer_prefix", ""),
                                                       [](char letter) { return letter == ' '; });
  // A file that RULER made with the model's template has that already.
  Question found{.source = source,
                 .is_turn = chat.frame && tokenizer.plain(input) == input,
                 .parts = answers_in(json, "outputs", source),
                 .generate = ruler_allowance(task)};
  const std::set distinct(found.parts.begin(), found.parts.end());
  found.any_one = boost::istarts_with(task, "qa") || distinct.size() < found.parts.size();
  if (found.any_one) found.parts = {distinct.begin(), distinct.end()};
  if (!found.is_turn) {
    found.question = chat.prefix + input + chat.suffix + prefix;
    found.question.erase(found.question.find_last_not_of(' ') + 1);
  } else if (asking.generate) {
    // Servers differ in whether an answer may be begun for the model.
    found.question = boost::trim_copy(input + prefix);
  } else {
    found.question = boost::trim_copy(input);
    found.lead = boost::trim_left_copy(prefix);
  }
  if (found.question.empty()) throw InputError("{}: \"input\" is empty", source);
  return found;
}

Question of_user(const Json& json, const std::string& source, const Chat& chat,
                 const Tokenizer& tokenizer) {
  const Fields line(json, source);
  const std::string context = boost::trim_copy(tokenizer.plain(line.text("context")));
  const std::string question = boost::trim_copy(tokenizer.plain(line.text("question")));
  if (question.empty()) throw InputError("{}: \"question\" is empty", source);
  return {.source = source,
          .text = (chat.frame ? std::string(kInstruction) : chat.prefix) + context,
          .question = chat.frame
                          ? std::string(kBeforeQuestion) + question
                          : fmt::format("\n\nQuestion: {}{}\nAnswer:", question, chat.suffix),
          .is_turn = chat.frame.has_value(),
          .parts = answers_in(json, "answers", source),
          .any_one = true};
}

// Each is a whole sequence yet.
void add_branches(const Question& question, const Asking& asking, const Tokenizer& tokenizer,
                  ItemContext& to) {
  std::string prompt = question.text + question.question;
  if (const auto& frame = asking.chat.frame; frame && question.is_turn)
    prompt = frame->before + prompt + frame->after;
  const std::string lead = prompt + question.lead;
  std::vector<Branch>& branches = to.input.branches;
  Item& item = to.items.emplace_back(Item{.branch = std::ssize(branches)});
  const bool opens_turn = question.is_turn && question.lead.empty();
  for (const std::string& answer :
       question.any_one ? question.parts
                        : std::vector{fmt::format("{}", fmt::join(question.parts, ", "))}) {
    branches.push_back(
        branch_of(0, lead, (opens_turn || lead.ends_with('\n') ? "" : " ") + answer, tokenizer));
    if (branches.back().scored_tokens() < 1)
      throw InputError("{}: it is a single token", question.source);
  }
  item.alternatives = std::ssize(branches) - item.branch - 1;
  if (!asking.generate) return;
  item.prompt = std::ssize(branches);
  item.question = question.question;
  item.parts = question.parts;
  item.any_one = question.any_one;
  branches.push_back({.tokens = tokenizer.encode(prompt), .generate = question.generate});
  to.input.outputs.stop_tokens = asking.stop_tokens;
}

// The context is what their branches share. Each keeps at least the token before its answer.
ItemContext ask_for(const std::vector<Question>& questions, const Asking& asking,
                    const Tokenizer& tokenizer) {
  ItemContext asked{.text = asking.generate ? questions.front().text : "",
                    .is_turn = questions.front().is_turn};
  for (const Question& question : questions) add_branches(question, asking, tokenizer, asked);
  const std::vector<Token> first = asked.input.branches.front().tokens;
  int64_t shared = std::ssize(first);
  for (const Branch& branch : asked.input.branches) {
    const int64_t same = std::ranges::mismatch(first, branch.tokens).in1 - first.begin();
    const int64_t answer = branch.generate > 0 ? std::ssize(branch.tokens) : branch.first_scored;
    shared = std::min({shared, same, answer - 1});
  }
  std::vector<Token>& context = asked.input.context.tokens;
  const std::optional<Token> bos = tokenizer.bos();
  if (bos && !asked.is_turn && first.front() != *bos) context.push_back(*bos);
  context.insert(context.end(), first.begin(), first.begin() + shared);
  for (Branch& branch : asked.input.branches) {
    branch.at = std::ssize(context);
    branch.tokens = {branch.tokens.begin() + shared, branch.tokens.end()};
    if (branch.generate == 0) branch.first_scored -= shared;
  }
  return asked;
}

}  // namespace

std::string own_task_name(const fs::path& path) {
  const fs::path whole = fs::absolute(path).lexically_normal();
  return (path.stem() == "validation" ? whole.parent_path().filename() : path.stem()).string();
}

std::vector<ItemContext> read_own_items(const fs::path& path, const Asking& asking,
                                        const Tokenizer& tokenizer) {
  const std::string task = own_task_name(path);
  std::vector<ItemContext> contexts;
  std::vector<Question> together;
  int64_t tokens = 0;
  const auto end_context = [&] {
    tokens += contexts.emplace_back(ask_for(together, asking, tokenizer)).input.tokens();
    if (tokens > kMostTokens) throw InputError("{}: past the limit of 2^28 tokens", path.string());
    together.clear();
  };
  read_json_lines(path, [&](const Json& json, const std::string& source) {
    Question question = json.contains("question") && !json.contains("input")
                            ? of_user(json, source, asking.chat, tokenizer)
                            : of_ruler(json, source, task, asking, tokenizer);
    if (!together.empty() && (question.text.empty() || question.text != together.back().text ||
                              together.size() == kMostQuestions))
      end_context();
    together.push_back(std::move(question));
  });
  if (together.empty())
    throw InputError("{}: empty; expected a JSON object on each line", path.string());
  end_context();
  return contexts;
}

}  // namespace ropesearch
