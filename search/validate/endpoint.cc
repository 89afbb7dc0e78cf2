#include "search/validate/endpoint.h"

#include <fmt/ranges.h>

#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <chrono>

#include "eval/hub/retry.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMostReplyBytes = 64 << 20;

const Json& at(const Json& json, const char* key) {
  static const Json kAbsent;
  return json.is_object() && json.contains(key) ? json[key] : kAbsent;
}

Json parsed(std::string_view text) try { return parse_json(text, ""); } catch (const InputError&) {
  return {};
}

std::string message_in(const std::string& body) {
  const Json json = parsed(body);
  for (const Json* message :
       {&at(at(json, "error"), "message"), &at(json, "error"), &at(json, "message")}) {
    if (message->is_string()) return message->get<std::string>();
  }
  return body;
}

// Some servers give such a refusal a status that would mean trying again.
bool speaks_of_length(const std::string& message) {
  return std::ranges::any_of(
      std::array{"context size", "context length", "context window", "too long"},
      [&](const char* words) { return boost::icontains(message, words); });
}

// A reply as it arrives: server-sent events, or one object.
class Stream {
 public:
  void add(std::string_view bytes) {
    if (body.size() + bytes.size() > kMostReplyBytes)
      throw std::runtime_error("the server's reply is past the limit of 64 MiB");
    body += bytes;
    for (size_t end = 0; (end = body.find('\n', read_)) != std::string::npos; read_ = end + 1) {
      const std::string line = boost::trim_copy(body.substr(read_, end - read_));
      if (line.starts_with("data:")) take(parsed(line.substr(std::string_view("data:").size())));
    }
  }

  void end() {
    add("\n");
    const Json whole = parsed(body);
    take(whole);
    finished = finished || (at(whole, "choices").is_array() && !whole["choices"].empty());
  }

  std::string body;
  Reply reply;
  bool finished = false;
  std::string error;

 private:
  void take(const Json& event) {
    if (!at(event, "error").is_null()) error = message_in(json_line(event));
    const Json& usage = at(event, "usage");
    if (const Json& count = at(usage, "prompt_tokens"); count.is_number_unsigned() && count != 0)
      reply.prompt_tokens = count;
    if (const Json& count = at(at(usage, "prompt_tokens_details"), "cached_tokens");
        count.is_number())
      reply.cached_tokens = count;
    if (!at(event, "choices").is_array() || event["choices"].empty()) return;
    const Json& choice = event["choices"][0];
    for (const Json* text : {&at(choice, "text"), &at(at(choice, "delta"), "content"),
                             &at(at(choice, "message"), "content")}) {
      if (text->is_string()) reply.text += text->get<std::string>();
    }
    for (const Json& one : at(at(choice, "logprobs"), "token_logprobs")) {
      if (one.is_number()) reply.log_probabilities.push_back(one);
    }
    finished = finished || at(choice, "finish_reason").is_string();
    if (std::isnan(reply.seconds) && (finished || !reply.text.empty()))
      reply.seconds = std::chrono::duration<double>(Clock::now() - began_).count();
  }

  size_t read_ = 0;
  Clock::time_point began_ = Clock::now();
};

}  // namespace

bool is_url(std::string_view text) {
  return boost::istarts_with(text, "http://") || boost::istarts_with(text, "https://");
}

void check_url(const std::string& url) {
  if (url.find_first_of("@?#") != std::string::npos) {
    throw InputError(
        "an endpoint's address is written into the report, so it may have no password or query; "
        "put "
        "the key in OPENAI_API_KEY");
  }
  if (!is_url(url))
    throw InputError("--endpoint {}: expected an address such as http://127.0.0.1:8080/v1", url);
}

Endpoint::Endpoint(EndpointRequest request, double timeout, Notify notify)
    : url_(std::move(request.url)),
      timeout_(std::max(std::lround(timeout), 1L)),
      notify_(std::move(notify)) {
  while (url_.ends_with('/')) url_.pop_back();
  if (const char* key = std::getenv("OPENAI_API_KEY")) key_ = boost::trim_copy(std::string(key));
  Stream stream;
  hub::Response response;
  for (int tries = 1;; ++tries) {
    stream = {};
    response = hub::call({url_ + "/models", key_, timeout_}, "",
                         [&](std::string_view bytes) { stream.add(bytes); });
    if (!hub::may_pass(response) || !hub::wait_to_retry(response, tries, notify_)) break;
  }
  const Json listed = at(parsed(stream.body), "data");
  if (response.status == 0 || (!request.model && !listed.is_array())) {
    throw InputError(
        "{}/models lists no model ({}). Check the address, which usually ends in /v1, and "
        "OPENAI_API_KEY; or give --served-model",
        url_, response.status == 0 ? response.failure : fmt::format("HTTP {}", response.status));
  }
  std::map<std::string, Json> models;
  for (const Json& one : listed) {
    if (at(one, "id").is_string()) models[one["id"]] = one;
  }
  if (!request.model && models.size() != 1) {
    std::vector<std::string> names;
    names.reserve(models.size());
    for (const auto& [name, entry] : models) names.push_back(name);
    throw InputError("{} has {} models; name one with --served-model: {:.400}", url_, models.size(),
                     fmt::format("{}", fmt::join(names, ", ")));
  }
  model_ = request.model ? *request.model : models.begin()->first;
  const Json& entry = models[model_];
  identity_ = Json{url_, model_, at(entry, "root"), at(entry, "meta")}.dump();
}

std::string Endpoint::without_key(std::string text) const {
  if (!key_.empty()) boost::replace_all(text, key_, "***");
  return text;
}

Reply Endpoint::post(const std::string& path, const Json& body) const {
  const std::string json = json_line(body);
  for (int tries = 1;; ++tries) {
    Stream stream;
    const hub::Response response = hub::call({url_ + path, key_, timeout_}, json,
                                             [&](std::string_view bytes) { stream.add(bytes); });
    stream.end();
    const long status = response.status;
    if (status == 200 && stream.finished && stream.error.empty() && response.failure.empty())
      return stream.reply;
    std::string why = status == 200 ? stream.error : boost::trim_copy(message_in(stream.body));
    const bool refused =
        status == 400 || status == 413 || status == 422 || (status != 429 && speaks_of_length(why));
    if (status >= 300) why = fmt::format("HTTP {}: {}", status, why);
    if (why.empty())
      why = response.failure.empty() ? "the reply was empty or cut" : response.failure;
    why = fmt::format("{:.300}", without_key(why));
    if (refused) return {.refusal = why};
    if (status >= 300 && !hub::may_pass(response))
      throw InputError("{}{} answered {}. Check the address and OPENAI_API_KEY", url_, path, why);
    if (hub::wait_to_retry(response, tries, notify_)) continue;
    throw std::runtime_error(
        fmt::format("{}{} failed {} times, last with: {}. The answers so far are kept, and the "
                    "same command resumes",
                    url_, path, tries, why));
  }
}

Reply Endpoint::complete(const std::string& prompt, bool is_turn, int64_t tokens) const {
  // Servers take their defaults for sampling from the model's files.
  Json body = {{"model", model_},
               {"max_tokens", tokens},
               {"temperature", 0},
               {"top_p", 1},
               {"frequency_penalty", 0},
               {"presence_penalty", 0},
               {"repetition_penalty", 1},
               {"stream", true},
               {"stream_options", {{"include_usage", true}}}};
  if (!is_turn) {
    body["prompt"] = prompt;
    return post("/completions", body);
  }
  body["messages"] = Json::array({{{"role", "user"}, {"content", prompt}}});
  body["chat_template_kwargs"] = {{"enable_thinking", false}, {"thinking", false}};
  return post("/chat/completions", body);
}

Reply Endpoint::echo(const std::vector<int32_t>& ids) const {
  return post("/completions", {{"model", model_},
                               {"prompt", ids},
                               {"max_tokens", 1},
                               {"temperature", 0},
                               {"echo", true},
                               {"logprobs", 1}});
}

}  // namespace ropesearch
