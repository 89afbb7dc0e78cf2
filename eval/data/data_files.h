// Which files the paths of --data stand for.
#pragma once

#include "eval/data/corpus.h"
#include "eval/io/bytes.h"

namespace ropesearch {

inline constexpr const char* kHowToConvert =
    "Convert it to JSON Lines, for example with to_json(\"data.jsonl\") of the datasets library";

struct DataFile {
  enum class Kind { file, source_tree, standard_input };

  fs::path path;
  bool in_folder = false;  // It was not named itself, so it may be a stray one.
  std::string fault;       // If its name or its place shows that it holds no documents, why.
  Kind kind = Kind::file;
  std::function<ByteRanges()> open_on_hub;  // Null for what is on this machine.
};

// Folders are read recursively in sorted order, without hidden files. A file reached twice counts
// once. Throws InputError for a path that is missing, an empty folder, or a named file with a
// fault.
std::vector<DataFile> list_data_files(const CorpusSource& source, const Notify& notify);

// Why a file or a folder within one of the paths is passed over. Empty if it is not.
std::string fault_in_folder(const fs::path& path, const CorpusSource& source);

}  // namespace ropesearch
