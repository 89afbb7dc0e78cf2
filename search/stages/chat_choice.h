// Whether a run asks its questions through the model's chat template. Base models often ship one
// that they were never trained on.
#pragma once

#include "eval/tasks/chat.h"
#include "search/run/request.h"

namespace ropesearch {

// A short text with a fact in it, and how it is asked for and answered.
struct ChatTrial {
  std::string text;  // With the question.
  std::string answer;
  std::string value;
};

std::vector<ChatTrial> chat_trials();

// As `folder` has recorded it. One from before there was a choice went without.
std::optional<bool> recorded_chat(const fs::path& folder);

// Whether the model's loss on the trials' answers is lower with the frame than without.
bool answers_better_in(const ChatFrame& frame, const Model& model, const RunRequest& request);

// `chat` with the model's frame, if `choice` is for it or, with no choice, if `is_better` says so.
// The user's own prefix and suffix stay as they are. Throws InputError.
Chat settle_chat(Chat chat, std::optional<bool> choice, const fs::path& model_folder,
                 const std::function<bool(const ChatFrame&)>& is_better, const Notify& notify);

}  // namespace ropesearch
