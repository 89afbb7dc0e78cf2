// As much of the user's documents as the samples need, as tokens.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/io/files.h"
#include "eval/text/tokenizer.h"
#include "kernels/notify.h"

namespace ropesearch {

struct Document {
  std::string name;  // The path, with the line or the row if the file holds several.
  std::vector<Token> tokens;

  struct Part {
    std::string name;
    int64_t end = 0;
  };
  std::vector<Part> parts;  // The documents that were joined into it, if it is packed.
};

struct CorpusSource {
  std::vector<fs::path> paths;  // Also "-", for standard input, and hf://datasets/...
  std::string text_field = "text";
  bool pack = false;  // Join all documents into one.
  // Whether a file or folder within one of the paths is our own output. May be null.
  std::function<bool(const fs::path&)> is_output;
  bool source_tree = false;  // Each folder is one document.
  fs::path model_folder;     // Whose template chat logs go through.
};

// Reading ends once either of `documents` and `total_tokens` is reached.
struct CorpusNeed {
  int64_t length = 1;  // Shorter documents are skipped.
  int64_t documents = INT64_MAX;
  int64_t document_tokens = INT32_MAX;  // Only this many are taken from the start of each.
  int64_t total_tokens = INT64_MAX;
};

// For `count` samples that go round the documents, or else for one from each.
CorpusNeed need_of_samples(int64_t length, std::optional<int64_t> count, bool pack);
// For a resumable job. It depends on no budget, so that a longer run reads the same text.
CorpusNeed need_of_job(int64_t length, std::optional<int64_t> max_tokens);

// Says what was skipped and what was left unread. Throws InputError for a file that cannot be read,
// and if no document is long enough.
std::vector<Document> read_corpus(const CorpusSource& source, const CorpusNeed& need,
                                  const Tokenizer& tokenizer, const Notify& notify);

}  // namespace ropesearch
