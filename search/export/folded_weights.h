// The files of weights in an export with head gains.
#pragma once

#include "eval/model/checkpoint.h"
#include "eval/model/folding.h"
#include "search/export/source.h"

namespace ropesearch {

class FoldedWeights {
 public:
  // Throws InputError if a quantised tensor cannot take its gains.
  explicit FoldedWeights(const Source& source);

  // Whether the checkpoint's file of that name holds a tensor which the gains change.
  bool changes(const fs::path& name) const;
  // Each of those.
  void write(const fs::path& out) const;

 private:
  Checkpoint checkpoint_;
  std::vector<TensorGains> tensors_;
};

}  // namespace ropesearch
