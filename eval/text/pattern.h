// The patterns of tokenizer.json, which are written for Oniguruma, run by PCRE2.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;

namespace ropesearch::text {

class Pattern {
 public:
  // Throws InputError for bad syntax, and for syntax that the two libraries read differently.
  static Pattern regex(std::string_view expression);
  static Pattern literal(std::string_view text);

  // Calls visit(begin, end) for each match, left to right. `text` must be valid UTF-8.
  void for_each_match(std::string_view text,
                      const std::function<void(size_t, size_t)>& visit) const;

 private:
  Pattern(std::string_view expression, bool is_literal);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace ropesearch::text
