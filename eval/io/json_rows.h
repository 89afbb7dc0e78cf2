// The rows of JSON Lines, or the items of one JSON array.
#pragma once

#include "eval/io/files.h"
#include "eval/io/text_stream.h"

namespace ropesearch {

// Gets a row and its "file:line". False ends the reading.
using VisitRow = std::function<bool(const Json&, const std::string&)>;

void read_json_rows(TextStream& stream, const VisitRow& visit);

}  // namespace ropesearch
