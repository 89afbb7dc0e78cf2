// Gathers the causes of a refusal, so that the user need not meet them one run at a time.
#pragma once

#include <string>

#include "kernels/error.h"

namespace ropesearch {

class Obstacles {
 public:
  // Two steps may stumble over the same thing.
  void add(const std::string& cause) {
    if (text_.find(cause) == std::string::npos) text_ += (text_.empty() ? "" : "\n") + cause;
  }

  // Keeps the InputError that `step` throws.
  void attempt(const auto& step) {
    try {
      step();
    } catch (const InputError& error) {
      add(error.what());
    }
  }

  bool empty() const { return text_.empty(); }

  // Throws InputError with a line for each cause, if there is any.
  void refuse() const {
    if (!empty()) throw InputError("{}", text_);
  }

 private:
  std::string text_;
};

}  // namespace ropesearch
