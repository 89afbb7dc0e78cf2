#include "eval/data/chat_log.h"

#include <boost/algorithm/string/case_conv.hpp>

#include "eval/chat/template.h"
#include "eval/io/text_stream.h"
#include "eval/io/words.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr size_t kBatchBytes = 1 << 20;

std::string role_of_speaker(const std::string& written) {
  std::string speaker = boost::to_lower_copy(written);
  if (speaker == "human") return "user";
  if (Words{"gpt chatgpt bing bard model function_call"}.has(speaker)) return "assistant";
  return speaker == "observation" ? "tool" : speaker;
}

// Of a list of parts, only the text is kept.
std::optional<std::string> text_of(const Json& content) {
  if (content.is_null()) return "";
  if (content.is_string()) return content.get<std::string>();
  if (!content.is_array()) return std::nullopt;
  std::string text;
  for (const Json& part : content) {
    const Json words = part.is_object() ? part.value("text", Json()) : part;
    if (words.is_string()) text += (text.empty() ? "" : "\n") + words.get<std::string>();
  }
  return text;
}

Json message_of(Json turn, const std::string& source) {
  const bool is_sharegpt = turn.contains("from") && !turn.contains("role");
  const char* who = is_sharegpt ? "from" : "role";
  const char* what = is_sharegpt ? "value" : "content";
  const bool is_turn = turn.contains(who) && turn[who].is_string() &&
                       (turn.contains(what) || turn.contains("tool_calls"));
  const std::optional<std::string> text = is_turn ? text_of(turn[what]) : std::nullopt;
  if (!text) {
    throw InputError(
        R"({}: found the turn {:.60}; expected "role" and "content", or "from" and "value")",
        source, json_line(turn).substr(0, json_line(turn).size() - 1));
  }
  if (is_sharegpt) return {{"role", role_of_speaker(turn[who])}, {"content", *text}};
  turn[what] = *text;
  return turn;
}

Json conversation_of(const Json& row, const std::string& key, const std::string& source) {
  Json messages = Json::array();
  for (const Json& turn : row[key]) messages.push_back(message_of(turn, source));
  const Json system = row.value("system", Json());
  if (system.is_string() && system != Json("") && messages[0]["role"] != "system")
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", system}});
  Json tools = row.value("tools", Json());
  // A table cannot hold schemas of several shapes, so data sets keep them as JSON text.
  if (tools.is_string() && tools != Json(""))
    tools = parse_json(tools.get<std::string>(), source + ", \"tools\"");
  return {{"messages", std::move(messages)},
          {"tools", tools.is_array() && !tools.empty() ? tools : Json()}};
}

// Only the template's own text may spell a special token.
Json plain(const Json& value, const Tokenizer& tokenizer, const std::string& source) {
  if (value.is_string()) {
    require_utf8(value.get_ref<const std::string&>(), source);
    return tokenizer.plain(value.get_ref<const std::string&>());
  }
  if (!value.is_structured()) return value;
  Json changed(value.type());
  for (const auto& [key, item] : value.items()) {
    if (value.is_array()) {
      changed.push_back(plain(item, tokenizer, source));
    } else {
      changed[tokenizer.plain(key)] = plain(item, tokenizer, source);
    }
  }
  return changed;
}

std::string transcript(const Json& conversation) {
  std::string text;
  for (const Json& message : conversation["messages"]) {
    text += fmt::format("{}: {}\n\n", message["role"].get<std::string>(),
                        message["content"].get<std::string>());
  }
  return text;
}

}  // namespace

bool holds_turns(const Json& value) {
  return value.is_array() && !value.empty() && value.front().is_object();
}

void ChatLog::begin() {
  if (std::exchange(begun_, true) || model_folder_.empty()) return;
  if (has_chat_template(model_folder_)) {
    tokenizer_.emplace(model_folder_);
  } else {
    notify_("The model has no chat template, so each turn of a chat log is read as \"role: text\"");
  }
}

void ChatLog::add(const Json& row, const std::string& key, const std::string& source) {
  begin();
  const Json conversation = conversation_of(row, key, source);
  waiting_.push_back(tokenizer_ ? plain(conversation, *tokenizer_, source) : conversation);
  names_.push_back(source);
  bytes_ += json_line(conversation).size();
}

bool ChatLog::is_full() const { return bytes_ >= kBatchBytes; }

bool ChatLog::flush(const std::function<bool(Record&)>& visit) {
  if (names_.empty()) return true;
  const std::vector<std::string> names = std::exchange(names_, {});
  const Json conversations = std::exchange(waiting_, Json::array());
  bytes_ = 0;
  std::vector<Rendered> rendered;
  if (tokenizer_) rendered = render_conversations(model_folder_, conversations);
  for (size_t i = 0; i < names.size(); ++i) {
    Record record{names[i]};
    if (!tokenizer_) {
      record.text = transcript(conversations[i]);
      require_utf8(record.text, record.name);
    } else if (rendered.at(i).refusal.empty()) {
      record.ids = tokenizer_->encode(rendered[i].text);
    } else {
      if (refused_.empty()) first_refusal_ = rendered[i].refusal;
      refused_.push_back(names[i]);
      continue;
    }
    if (!visit(record)) return false;
  }
  return true;
}

}  // namespace ropesearch
