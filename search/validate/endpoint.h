// An OpenAI-compatible server.
#pragma once

#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "eval/io/files.h"
#include "kernels/notify.h"

namespace ropesearch {

struct EndpointRequest {
  std::string url;                   // As in http://127.0.0.1:8080/v1.
  std::optional<std::string> model;  // By default, the only one that it lists.
};

struct Reply {
  std::string text;
  std::optional<int64_t> prompt_tokens;  // By the server's own count,
  int64_t cached_tokens = 0;             // which may or may not include these.
  std::vector<double>
      log_probabilities;  // Of the prompt's tokens after the first, if it gave them.
  double seconds = NAN;   // Until the first token.
  std::string refusal;    // Its reason, if it would not take the request.

  static void fields(auto& self, auto&& visit) {
    auto& [its_text, counted, cached, logs, time, why] = self;
    visit("text", its_text);
    visit("prompt_tokens", counted);
    visit("cached_tokens", cached);
    visit("log_probabilities", logs);
    visit("seconds", time);
    visit("refusal", why);
  }
};

bool is_url(std::string_view text);
// Throws InputError for one that is not http or https, or that may hold a secret.
void check_url(const std::string& url);

// Threads may share one. Its key is OPENAI_API_KEY, which no message or file holds.
class Endpoint {
 public:
  // Asks which models it has. Throws InputError if it does not answer, or the model is not known.
  Endpoint(EndpointRequest request, double timeout, Notify notify);

  // Changes with what is served, as far as the server says.
  const std::string& identity() const { return identity_; }

  // Greedy, of at most `tokens`. Throws InputError for a wrong key or address, and
  // std::runtime_error once the tries are used up.
  Reply complete(const std::string& prompt, bool is_turn, int64_t tokens) const;
  // The prompt's own probabilities, which not every server gives.
  Reply echo(const std::vector<int32_t>& ids) const;

 private:
  Reply post(const std::string& path, const Json& body) const;
  std::string without_key(std::string text) const;

  std::string url_;
  std::string key_;
  long timeout_;
  Notify notify_;
  std::string model_;
  std::string identity_;
};

}  // namespace ropesearch
