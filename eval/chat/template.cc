#include "eval/chat/template.h"

#include <nlohmann/json.hpp>

#include "eval/chat/python.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

using Node = nlohmann::json;

Node read_if_there(const fs::path& path) {
  return fs::exists(path) ? read_large_json(path) : Node::object();
}

// A list holds several by name.
std::string template_in(Node file) {
  const Node& held = file["chat_template"];
  if (held.is_string()) return held;
  for (const Node& one : held) {
    if (one.is_object() && one.value("name", Node()) == "default" &&
        one.value("template", Node()).is_string())
      return one["template"];
  }
  return "";
}

// In transformers' order. Empty if there is none.
std::string template_of(const fs::path& folder) {
  if (fs::exists(folder / "chat_template.jinja")) return read_text(folder / "chat_template.jinja");
  const std::string own = template_in(read_if_there(folder / "tokenizer_config.json"));
  return own.empty() ? template_in(read_if_there(folder / "chat_template.json")) : own;
}

Json variables_of(const fs::path& folder) {
  Json variables = {{"add_generation_prompt", false}};
  for (const char* name : {"special_tokens_map.json", "tokenizer_config.json"}) {
    const Node file = read_if_there(folder / name);
    for (const auto& [key, value] : file.items()) {
      const Node token = value.is_object() ? value.value("content", Node()) : value;
      if (key.ends_with("_token") && token.is_string()) variables[key] = token.get<std::string>();
    }
  }
  return variables;
}

[[noreturn]] void refuse(const fs::path& folder, const std::string& reason) {
  throw InputError("the chat template of {} failed: {:.300}. Give --no-chat to go without it",
                   folder.string(), reason);
}

std::vector<std::string> render(const fs::path& folder, const std::vector<std::string>& turns) {
  Json conversations;
  for (const std::string& text : turns) {
    // Families name the switch for thinking differently, and ignore the others' names.
    conversations.push_back({{"messages", Json::array({{{"role", "user"}, {"content", text}}})},
                             {"add_generation_prompt", true},
                             {"enable_thinking", false},
                             {"thinking", false}});
  }
  std::vector<std::string> texts;
  for (const Rendered& one : render_conversations(folder, std::move(conversations))) {
    if (!one.refusal.empty()) refuse(folder, one.refusal);
    texts.push_back(one.text);
  }
  return texts;
}

}  // namespace

bool has_chat_template(const fs::path& folder) { return !template_of(folder).empty(); }

std::string render_user_turn(const fs::path& folder, const std::string& text) {
  return render(folder, {text}).at(0);
}

std::vector<Rendered> render_conversations(const fs::path& folder, Json conversations) {
  const Json job = {{"template", template_of(folder)},
                    {"variables", variables_of(folder)},
                    {"conversations", std::move(conversations)}};
  if (job["template"] == Json(""))
    throw InputError("--chat: {} has no chat template", folder.string());
  const Json answer = run_renderer(job);
  if (!answer.contains("results")) refuse(folder, answer.value("error", ""));
  std::vector<Rendered> all;
  for (const Json& one : answer["results"])
    all.push_back({one.value("text", ""), one.value("refusal", "")});
  return all;
}

ChatFrame read_chat_frame(const fs::path& folder) {
  const std::vector<std::string> turns = {"A first probe?",
                                          "Another \"probe\" <of> it,\n\nin two lines?"};
  const std::vector<std::string> texts = render(folder, turns);
  if (const size_t at = texts.at(0).find(turns[0]); at != std::string::npos) {
    ChatFrame frame{texts[0].substr(0, at), texts[0].substr(at + turns[0].size())};
    if (texts.at(1) == frame.before + turns[1] + frame.after) return frame;
  }
  throw InputError(
      "the chat template of {} does not put the user's words into the prompt as they are; give "
      "--chat-prefix and --chat-suffix, or --no-chat",
      folder.string());
}

}  // namespace ropesearch
