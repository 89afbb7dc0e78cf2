// Names, whatever their case and punctuation.
#pragma once

#include <cctype>
#include <string>
#include <string_view>

namespace ropesearch {

// "tensorrtllm" for TensorRT-LLM, and "llamacpp" for llama_cpp.
inline std::string bare_name(std::string_view name) {
  std::string bare;
  for (const char letter : name) {
    if (std::string_view(" -_.").find(letter) == std::string_view::npos)
      bare += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return bare;
}

}  // namespace ropesearch
