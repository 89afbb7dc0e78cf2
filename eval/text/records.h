// The documents that a user's files hold, before they are tokenised.
#pragma once

#include <optional>

#include "eval/io/files.h"
#include "kernels/tensor.h"

namespace ropesearch {

struct Record {
  std::string name;  // The path, with the line or the row if the file holds several.
  std::string text;
  std::function<bool(std::string&)>
      more;                               // Appends further text, while there is some. May be null.
  std::optional<std::vector<Token>> ids;  // In place of the text.
};

// Calls `visit` with each document in order, until it returns false. A text file is one document,
// and JSON Lines and Parquet have one in each row's `field`. Folders are read recursively in sorted
// order, without hidden files. A file reached twice counts once. Throws InputError.
void read_records(const std::vector<fs::path>& paths, const std::string& field,
                  const std::function<bool(Record&)>& visit);

}  // namespace ropesearch
