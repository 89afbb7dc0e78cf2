// Conversations, as `messages` or as ShareGPT has them, into the tokens that the model would see.
#pragma once

#include <nlohmann/json.hpp>

#include "eval/data/records.h"

namespace ropesearch {

// Where rows usually have their turns.
inline constexpr std::array kChatKeys{"messages", "conversations", "conversation"};
// What else of a row belongs to its conversation.
inline constexpr std::array kBesideChatKeys{"system", "tools"};

bool holds_turns(const Json& value);

// The template runs in another process, so conversations wait here until that is worth starting.
class ChatLog {
 public:
  // With no folder, or no template in it, a turn is a line "role: text".
  ChatLog(fs::path model_folder, Notify notify)
      : model_folder_(std::move(model_folder)), notify_(std::move(notify)) {}

  // `row[key]` has the turns. Throws InputError, naming `source`, for one that is none.
  void add(const Json& row, const std::string& key, const std::string& source);
  bool is_full() const;
  // Gives `visit` those that wait. False once it has returned false.
  bool flush(const std::function<bool(Record&)>& visit);

  // The conversations that the template has refused, and its first reason.
  const std::vector<std::string>& refused() const { return refused_; }
  const std::string& first_refusal() const { return first_refusal_; }

 private:
  void begin();

  fs::path model_folder_;
  Notify notify_;
  bool begun_ = false;
  std::optional<Tokenizer> tokenizer_;  // Only if there is a template.
  Json waiting_ = Json::array();
  std::vector<std::string> names_;
  size_t bytes_ = 0;
  std::vector<std::string> refused_;
  std::string first_refusal_;
};

}  // namespace ropesearch
