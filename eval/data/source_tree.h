// A folder of code as one document.
#pragma once

#include "eval/data/corpus.h"

namespace ropesearch {

// Its text files that no .gitignore excludes, in git's order, each under a line "==> path <==".
class SourceTree {
 public:
  // Throws InputError without git, and for a tree with no such file.
  SourceTree(fs::path folder, const CorpusSource& source);

  // Appends the next file. False once there is none.
  bool append_to(std::string& text);

  // Of the files so far, those that are large, packed, not UTF-8 or no text.
  const std::vector<std::string>& skipped() const { return skipped_; }

 private:
  fs::path folder_;
  std::vector<fs::path> files_;  // Within the folder.
  size_t next_ = 0;
  bool begun_ = false;
  std::vector<std::string> skipped_;
};

}  // namespace ropesearch
