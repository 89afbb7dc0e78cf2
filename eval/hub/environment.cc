#include "eval/hub/environment.h"

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <cstdlib>

#include "eval/io/words.h"

namespace ropesearch::hub {
namespace {

std::string variable(const char* name, const std::string& fallback = "") {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? fallback : value;
}

fs::path path_variable(const char* name, const fs::path& fallback) {
  const std::string value = variable(name, fallback);
  return value.starts_with("~/") ? variable("HOME") + value.substr(1) : value;
}

fs::path hf_home() {
  return path_variable("HF_HOME", path_variable("XDG_CACHE_HOME", "~/.cache") / "huggingface");
}

}  // namespace

fs::path cache_folder() {
  return path_variable("HF_HUB_CACHE", path_variable("HUGGINGFACE_HUB_CACHE", hf_home() / "hub"));
}

fs::path assets_folder() {
  return path_variable("HF_ASSETS_CACHE", hf_home() / "assets") / "ropesearch";
}

std::string endpoint() {
  return boost::trim_right_copy_if(variable("HF_ENDPOINT", "https://huggingface.co"),
                                   [](char letter) { return letter == '/'; });
}

bool is_offline() {
  return Words{"1 on yes true"}.has(
      boost::to_lower_copy(variable("HF_HUB_OFFLINE", variable("TRANSFORMERS_OFFLINE"))));
}

std::string access_token() {
  const fs::path file = path_variable("HF_TOKEN_PATH", hf_home() / "token");
  std::string token = variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN"));
  std::error_code unreadable;
  if (token.empty() && fs::exists(file, unreadable)) token = read_text(file);
  std::erase_if(token, [](unsigned char letter) { return std::isspace(letter) != 0; });
  return token;
}

// What stands before the host's @ is a password or a token. A message of libcurl's may hold a
// proxy's.
std::string masked(const std::string& text) {
  const size_t end = text.rfind('@');
  if (end == std::string::npos) return text;
  const size_t scheme = text.find("://");
  return text.substr(0, scheme < end ? scheme + 3 : 0) + "***" + text.substr(end);
}

}  // namespace ropesearch::hub
