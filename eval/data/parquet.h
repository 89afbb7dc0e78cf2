// The one function of the module that links Apache Arrow.
#pragma once

#include "eval/io/bytes.h"
#include "eval/io/files.h"

namespace ropesearch {

struct ParquetRequest {
  std::string path;
  const ByteRanges* remote = nullptr;  // If the path is only its name.
  // Gets the names of the columns of text and of lists, and returns those to read.
  std::function<std::vector<std::string>(const std::vector<std::string>&)> choose;
  // Gets each row as an object, until it returns false.
  std::function<bool(const Json&)> visit;
};

}  // namespace ropesearch

// Throws InputError.
extern "C" __attribute__((visibility("default"))) void ropesearch_read_parquet(
    const ropesearch::ParquetRequest& request);
