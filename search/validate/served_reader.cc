#include "search/validate/served_reader.h"

#include <fmt/ranges.h>

#include <future>
#include <numeric>

namespace ropesearch {
namespace {

// A server's template may be a little shorter than ours.
constexpr int64_t kTemplateSlack = 32;

// Empty unless it refused the prompt, or read less of it than we sent.
std::string trouble_in(const Reply& reply, int64_t sent, bool is_turn) {
  if (!reply.refusal.empty())
    return fmt::format("the server refused the prompt ({})", reply.refusal);
  const int64_t least = sent - sent / 100 - (is_turn ? kTemplateSlack : 2);
  const int64_t read = reply.prompt_tokens.value_or(sent);
  // Only a count that is below its cached part can have left that out.
  if (read >= least || (read < reply.cached_tokens && read + reply.cached_tokens >= least))
    return "";
  return fmt::format("the server truncated the prompt, to {} of {} tokens", read, sent);
}

}  // namespace

ServedReader::ServedReader(const Endpoint& endpoint, ReplyLog& log, Tokenizer tokenizer,
                           std::optional<ChatFrame> frame, int64_t concurrency, bool scores_text)
    : endpoint_(endpoint),
      log_(log),
      tokenizer_(std::move(tokenizer)),
      frame_(std::move(frame)),
      concurrency_(concurrency),
      scores_text_(scores_text) {}

int64_t ServedReader::count_of(const std::string& prompt, bool is_turn) const {
  if (is_turn && frame_)
    return std::ssize(tokenizer_.encode(frame_->before + prompt + frame_->after));
  return std::ssize(tokenizer_.encode(prompt)) + (tokenizer_.bos() ? 1 : 0);
}

ContextAnswers ServedReader::answer(std::string_view stage, const ItemContext& context) {
  ContextAnswers found;
  for (const Item& item : context.items) {
    const std::string prompt = context.text + item.question;
    const int64_t sent = count_of(prompt, context.is_turn);
    // As one text, the pieces may take a few tokens more, and a server refuses what ends past its
    // window.
    const int64_t most = std::clamp<int64_t>(
        context.length() - sent, 1, context.input.branches.at(item.prompt.value_or(0)).generate);
    const Reply reply = log_.reply(
        stage, fmt::format("{} {} {} {}", endpoint_.identity(), context.is_turn, most, prompt),
        sent, [&] { return endpoint_.complete(prompt, context.is_turn, most); },
        [&](const Reply& one) { return trouble_in(one, sent, context.is_turn).empty(); });
    if (reply.refusal.empty() && !reply.prompt_tokens) lacked_counts_ = true;
    if (found.items.empty()) found.seconds = reply.seconds;
    found.items.push_back({.score = item.score(reply.text),
                           .branch = item.branch,
                           .output = reply.text,
                           .trouble = trouble_in(reply, sent, context.is_turn)});
  }
  return found;
}

std::vector<ContextAnswers> ServedReader::ask(std::string_view stage,
                                              std::span<const ContextPass> passes) {
  std::map<const ItemContext*, ContextAnswers> answers;
  std::vector<const ItemContext*> distinct;
  for (const ContextPass& pass : passes) {
    if (answers.try_emplace(pass.context).second) distinct.push_back(pass.context);
  }
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    try {
      for (size_t i = 0; (i = next++) < distinct.size();)
        answers.at(distinct[i]) = answer(stage, *distinct[i]);
    } catch (...) {
      next = distinct.size();
      throw;
    }
  };
  std::vector<std::future<void>> running(std::min(concurrency_, std::ssize(distinct)));
  for (std::future<void>& one : running) one = std::async(std::launch::async, work);
  for (std::future<void>& one : running) one.get();
  std::vector<ContextAnswers> all;
  for (const ContextPass& pass : passes) all.push_back(answers.at(pass.context));
  return all;
}

std::vector<std::vector<PassResult>> ServedReader::score(std::string_view stage,
                                                         std::span<const Scaling> scalings,
                                                         std::span<const Sample> texts) {
  if (!scores_text_) return {};
  std::vector<PassResult> results;
  for (const Sample& text : texts) {
    const std::vector<Token>& ids = text.input.context.tokens;
    const size_t scored = ids.size() - 1;
    const auto is_whole = [&](const Reply& one) { return one.log_probabilities.size() >= scored; };
    const Reply reply = log_.reply(
        stage, fmt::format("{} {}", endpoint_.identity(), ids), std::ssize(ids),
        [&] { return endpoint_.echo(ids); }, is_whole);
    if (!is_whole(reply)) return {};
    const auto logs = std::span(reply.log_probabilities).first(scored);
    results.push_back({.sums = std::vector<double>(kParts)});
    results.back().sums[kText] = -std::reduce(logs.begin(), logs.end());
  }
  return {scalings.size(), results};
}

}  // namespace ropesearch
