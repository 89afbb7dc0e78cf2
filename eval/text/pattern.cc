#include "eval/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cstdint>
#include <string>

#include "eval/text/piece.h"
#include "kernels/error.h"

namespace ropesearch::text {
namespace {

// Unicode's White_Space. PCRE2's own \s adds U+180E.
constexpr std::string_view kSpaces = R"(\t-\r\x{85}\p{Z})";

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

std::string to_pcre2(std::string_view expression) {
  const auto unsupported = [&](std::string_view what) {
    return InputError("the pattern {} uses {}, which is not implemented", expression, what);
  };
  std::string result;
  bool in_set = false;
  for (size_t i = 0; i < expression.size();) {
    const std::string_view rest = expression.substr(i);
    std::string_view item = rest.substr(0, rest[0] == '\\' ? 2 : 1);
    if (rest.starts_with("\\p{") || rest.starts_with("\\P{") || rest.starts_with("\\x{")) {
      item = rest.substr(0, std::min(rest.find('}'), rest.size()) + 1);
    }
    i += item.size();
    if (item == "\\h" || item == "\\H") throw unsupported("\\h");
    if (in_set && (item == "[" || rest.starts_with("&&"))) throw unsupported("nested sets");
    if (!in_set && rest.starts_with("}+")) throw unsupported("{n,m}+");
    if (item == "[" || item == "]") in_set = item == "[";
    if (item == "\\s") {
      result += in_set ? std::string(kSpaces) : fmt::format("[{}]", kSpaces);
    } else if (item == "\\S" && !in_set) {
      result += fmt::format("[^{}]", kSpaces);
    } else {
      result += item;
    }
  }
  return result;
}

// One for each thread. Nested searches share it, so offsets are read before any callback.
struct Matcher {
  // The default limit counts steps, and one long run of spaces would pass it.
  Matcher() { pcre2_set_match_limit(context.get(), UINT32_MAX); }

  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace

Pattern Pattern::regex(std::string_view expression) { return {to_pcre2(expression), false}; }

Pattern Pattern::literal(std::string_view text) { return {text, true}; }

Pattern::Pattern(std::string_view expression, bool is_literal) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  const uint32_t options = is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(),
                            PCRE2_UTF | options, &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) throw InputError("the pattern {} is not valid: {}", expression, error_text(error));
  // Where this fails, pcre2_match interprets the pattern.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

void Pattern::for_each_match(std::string_view text,
                             const std::function<void(size_t, size_t)>& visit) const {
  thread_local const Matcher matcher;
  const PCRE2_SIZE* match = pcre2_get_ovector_pointer(matcher.data.get());
  size_t last_end = std::string_view::npos;
  for (size_t from = 0; from < text.size();) {
    // Checking the subject on every call would take quadratic time.
    const int status =
        pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                    PCRE2_NO_UTF_CHECK, matcher.data.get(), matcher.context.get());
    if (status == PCRE2_ERROR_NOMATCH) return;
    if (status < 0) throw InputError("the tokenizer's pattern failed: {}", error_text(status));
    const size_t begin = match[0];
    const size_t end = match[1];
    if (end == last_end) {  // An empty match never follows another match directly.
      from += character_size(text[from]);
    } else {
      visit(begin, end);
      from = last_end = end;
    }
  }
}

}  // namespace ropesearch::text
