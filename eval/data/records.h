// The documents that a user's files hold, before they are tokenised.
#pragma once

#include <optional>

#include "eval/data/corpus.h"

namespace ropesearch {

struct Record {
  std::string name;  // The path, with the line or the row if the file holds several.
  std::string text;
  std::function<bool(std::string&)>
      more;                               // Appends further text, while there is some. May be null.
  std::optional<std::vector<Token>> ids;  // In place of the text.
};

// Calls `visit` with each document in order, until it returns false. A text file or a source tree
// is one document, and JSON Lines, CSV and Parquet have one in each row. The files of a folder that
// hold no documents are skipped and counted. Its CSV files and lone conversations more often
// describe the documents than hold them, and so are read only if `has_a_sample` is false after all
// others. Throws InputError.
void read_records(const CorpusSource& source, const std::function<bool(Record&)>& visit,
                  const std::function<bool()>& has_a_sample, const Notify& notify);

}  // namespace ropesearch
