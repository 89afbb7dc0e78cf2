// Which files the paths of --data stand for.
#pragma once

#include "eval/text/corpus.h"

namespace ropesearch {

inline constexpr const char* kHowToConvert =
    "Convert it to JSON Lines, for example with to_json(\"data.jsonl\") of the datasets library";

struct DataFile {
  fs::path path;
  bool in_folder = false;  // It was not named itself, so it may be a stray one.
  std::string fault;       // If its name or its place shows that it holds no documents, why.
};

// Folders are read recursively in sorted order, without hidden files. A file reached twice counts
// once. Throws InputError for a path that is missing, an empty folder, or a named file with a
// fault.
std::vector<DataFile> list_data_files(const CorpusSource& source);

}  // namespace ropesearch
