// The keys of a text config from which some engine takes the longest input.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string_view>

#include "eval/io/files.h"

namespace ropesearch {

// vLLM takes the least of them all, unless `model_max_length` is there. SGLang takes the first that
// is there, in this order, and looks no further than `max_position_embeddings`.
inline constexpr std::string_view kLengthKeys[] = {"max_sequence_length",
                                                   "seq_length",
                                                   "max_seq_len",
                                                   "model_max_length",
                                                   "max_position_embeddings",
                                                   "max_target_positions",
                                                   "max_seq_length",
                                                   "n_positions",
                                                   "seq_len"};

// Gives each of those that a whole config states, and the generation's limit, that length.
inline void set_lengths(Json& config, int64_t length) {
  for (const auto& [key, value] : config.items()) {
    if (key == "text_config" && value.is_object()) set_lengths(value, length);
    if (value.is_number() && (key == "max_length" || std::ranges::count(kLengthKeys, key) > 0))
      value = length;
  }
}

}  // namespace ropesearch
