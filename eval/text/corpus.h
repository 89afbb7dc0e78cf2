// The user's documents, as tokens.
#pragma once

#include <string>
#include <vector>

#include "eval/io/files.h"
#include "eval/text/tokenizer.h"
#include "kernels/tensor.h"

namespace ropesearch {

struct Document {
  std::string name;  // the path, or "path:line" in JSON Lines
  std::vector<Token> tokens;
};

// A text file is one document, and a JSON Lines file has one in each line's "text". Folders are
// read recursively in sorted order, without hidden files. A file reached twice counts once.
// Throws InputError for a path that is missing, that holds no files, or that is not text.
std::vector<Document> read_corpus(const std::vector<fs::path>& paths, const Tokenizer& tokenizer);

}  // namespace ropesearch
