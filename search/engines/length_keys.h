// The keys of a text config from which some engine takes the longest input.
#pragma once

#include <string_view>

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

}  // namespace ropesearch
