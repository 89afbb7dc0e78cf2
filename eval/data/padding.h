// Rows of token ids that a tokenizer has padded to one length.
#pragma once

#include <optional>

#include "eval/io/files.h"

namespace ropesearch {

// Of an entry of an attention_mask.
bool is_padding(const Json& entry);

// `row` without the entries that its attention_mask leaves out, in the list under `key` and in
// "labels". Nothing if it has no padding. Throws InputError for a mask that does not fit.
std::optional<Json> without_padding(const Json& row, const std::string& key,
                                    const std::string& source);

}  // namespace ropesearch
