// The documents that a user's files hold, before they are tokenised.
#pragma once

#include <optional>

#include "eval/text/corpus.h"

namespace ropesearch {

struct Record {
  std::string name;  // The path, with the line or the row if the file holds several.
  std::string text;
  std::function<bool(std::string&)>
      more;                               // Appends further text, while there is some. May be null.
  std::optional<std::vector<Token>> ids;  // In place of the text.
};

// Calls `visit` with each document in order, until it returns false. A text file is one document,
// and JSON Lines and Parquet have one in each row's text field. The files of a folder that hold no
// documents are skipped and counted. Throws InputError.
void read_records(const CorpusSource& source, const std::function<bool(Record&)>& visit,
                  const Notify& notify);

}  // namespace ropesearch
