#include "search/stages/chat_choice.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "eval/acceptance/items.h"
#include "search/run/folder.h"

namespace ropesearch {

std::vector<ChatTrial> chat_trials() {
  constexpr int64_t kFacts = 3;
  Random random(0, "chat trials");
  std::vector<ChatTrial> trials;
  for (int round = 0; round < 2; ++round) {
    for (const FactKind& kind : all_fact_kinds()) {
      const Wording& wording = kind.wordings.at(round);
      std::vector<ChatTrial> facts;
      std::string text;
      for (const std::string& key : draw_keys(kFacts, random)) {
        const std::string value = kind.draw_value(random);
        const auto filled = [&](const char* words) {
          return fmt::format(fmt::runtime(words), fmt::arg("key", key), fmt::arg("value", value));
        };
        facts.push_back({filled(wording.question), filled(wording.statement), value});
        text += (text.empty() ? "" : " ") + facts.back().answer;
      }
      ChatTrial& trial = trials.emplace_back(random.pick(facts));
      trial.text = fmt::format("{}{}{}{}", kInstruction, text, kBeforeQuestion, trial.text);
    }
  }
  return trials;
}

std::optional<bool> recorded_chat(const fs::path& folder) {
  std::error_code unreachable;
  if (!fs::exists(folder / kSettingsFile, unreachable)) return std::nullopt;
  return read_settings(folder)["chat"] == true;
}

bool answers_better_in(const ChatFrame& frame, const Model& model, const RunRequest& request) {
  const Tokenizer tokenizer(request.model_folder);
  const std::vector<ChatTrial> trials = chat_trials();
  PassInput input;
  for (const ChatTrial& trial : trials) {
    input.branches.push_back(
        branch_of(0, frame.before + trial.text + frame.after, trial.answer, tokenizer));
    Branch& plain =
        input.branches.emplace_back(branch_of(0, trial.text + "\n", trial.answer, tokenizer));
    if (const std::optional<Token> bos = tokenizer.bos()) {
      plain.tokens.insert(plain.tokens.begin(), *bos);
      ++plain.first_scored;
    }
  }
  PassLimits limits{1};
  limits.cover(input);
  const Workers workers(model, request.workers, limits, 1, [](const std::string&) {});
  double lead = 0;
  workers.run(1, [&](Evaluator& evaluator, int64_t) {
    const PassResult result = evaluator.run({model.config.rope.scaling(1), input});
    for (size_t i = 0; i < result.branches.size(); i += 2)
      lead += result.branches[i + 1].loss - result.branches[i].loss;
    return true;
  });
  return lead > 0;
}

Chat settle_chat(Chat chat, std::optional<bool> choice, const fs::path& model_folder,
                 const std::function<bool(const ChatFrame&)>& is_better, const Notify& notify) {
  if (choice == false || !chat.prefix.empty() || !chat.suffix.empty()) return chat;
  if (!choice && !has_chat_template(model_folder)) return chat;
  const ChatFrame frame = read_chat_frame(model_folder);
  if (choice || is_better(frame)) chat.frame = frame;
  if (!choice) {
    notify(chat.frame ? "The model answers better through its chat template, so that is used; "
                        "--no-chat goes without"
                      : "The model answers no better through its chat template, so that is left "
                        "out; --chat uses it");
  }
  return chat;
}

}  // namespace ropesearch
