// A search's copy of data that came through standard input, which cannot be read twice.
#pragma once

#include "search/run/request.h"

namespace ropesearch {

inline constexpr const char* kPipedFile = "piped.jsonl";

// If some of the data was piped, writes all `documents` into the run as rows that --data reads as
// the same tokens. `bos` is the tokenizer's.
void keep_piped_data(const RunRequest& request, const std::vector<Document>& documents,
                     std::optional<Token> bos);

// Takes the run's copy in place of the data, if it has one and nothing is piped in now.
void recall_piped_data(RunRequest& request, const Notify& notify);

}  // namespace ropesearch
