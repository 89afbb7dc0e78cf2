#include "search/validate/contexts.h"

#include "eval/tasks/units.h"

namespace ropesearch {
namespace {

constexpr int64_t kTokensForAKey = 64;
// Items share contexts only as far as an interval keeps this many units.
constexpr int64_t kLeastContexts = kLeastDocumentUnits;
constexpr int64_t kLeastDefaultItems = 20;

}  // namespace

ContextMaker::ContextMaker(const ValidateRequest& request, int64_t control_length,
                           const ValidationText& text, const Tokenizer& tokenizer)
    : request_(request), control_length_(control_length), text_(text), tokenizer_(tokenizer) {}

std::vector<Grouping> ContextMaker::groupings(const Task& task) const {
  const auto grouping = [&](int64_t per_context) {
    return Grouping{
        &task, request_.items.value_or(std::max(kLeastDefaultItems, kLeastContexts * per_context)),
        per_context};
  };
  if (const auto fixed = request_.items_per_context.find(std::string(task.name));
      fixed != request_.items_per_context.end() &&
      fixed->second <= task.most_items(request_.wording))
    return {grouping(fixed->second)};
  const int64_t shortest = std::min(control_length_, request_.lengths.front());
  int64_t count = std::min(task.most_items(request_.wording),
                           request_.items.value_or(INT32_MAX) / kLeastContexts);
  while (count > 1 && make(grouping(count), shortest).empty()) --count;
  std::vector<Grouping> ways;
  for (; count > 1; count /= 2) ways.push_back(grouping(count));
  ways.push_back(grouping(1));
  return ways;
}

std::vector<Draft> ContextMaker::drafts(const Grouping& grouping, int64_t context) const {
  const int64_t first = context * grouping.per_context;
  // Too few items for every depth still go from end to end.
  const int64_t steps = std::min(request_.depths, grouping.items) - 1;
  std::vector<double> depths;
  for (int64_t item = first; item < std::min(first + grouping.per_context, grouping.items);
       ++item) {
    depths.push_back(steps == 0 ? 0.5
                                : static_cast<double>(item % request_.depths) /
                                      static_cast<double>(steps));
  }
  // A task's variants take turns at each depth.
  const int64_t variant =
      grouping.per_context > 1 ? context : context / request_.depths + context % request_.depths;
  const int64_t keys = std::clamp<int64_t>(control_length_ / kTokensForAKey, 4, 16);
  Random random(request_.seed, grouping.task->name, context);
  return grouping.task->draft_context({variant, keys, request_.wording}, depths, random);
}

std::vector<ItemContext> ContextMaker::make(const Grouping& grouping, int64_t length,
                                            bool without_facts) const {
  const Task& task = *grouping.task;
  const std::string name(task.name);
  Random for_text(request_.seed, name + " text");
  const std::vector<Passage> windows = task.reads_text
                                           ? text_.windows(length, grouping.contexts(), for_text)
                                           : std::vector<Passage>(grouping.contexts());
  std::vector<ItemContext> contexts;
  for (int64_t index = 0; index < grouping.contexts(); ++index) {
    const Passage& window = windows[index % windows.size()];
    Random random(request_.seed, name + " layout", index);
    auto context = lay_out(drafts(grouping, index), {length, without_facts, request_.asking},
                           window.tokens, tokenizer_, random);
    if (!context) return {};
    context->document = main_document(window);
    context->window = index % std::ssize(windows);
    contexts.push_back(std::move(*context));
  }
  return contexts;
}

int64_t ContextMaker::cover(const Grouping& grouping, PassLimits& limits) const {
  int64_t most = 0;
  for (int64_t context = 0; context < grouping.contexts(); ++context) {
    const PassInput input =
        ask(drafts(grouping, context), 0, request_.asking, tokenizer_.midway()).input;
    limits.cover(input);
    if (input.generates()) limits.kept_contexts = 1;
    most = std::max(most, input.tokens());
  }
  return most;
}

}  // namespace ropesearch
