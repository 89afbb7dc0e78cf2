// What an export holds of the model that it was made from, so that it can be compared with that.
#pragma once

#include "eval/model/model.h"

namespace ropesearch {

inline constexpr const char* kOriginalFile = "ropesearch_original.json";

struct Original {
  RopeConfig rope;
  HeadGains gains;          // Those that were folded in since.
  std::string fingerprint;  // Of the export's weights. Empty if they cannot be run here.
  // What was exported.
  int64_t length = 0;
  Scaling at_long;
};

// Empty for a family that does not run here, or a folder without weights.
std::string fingerprint_in(const fs::path& folder);

// Empty for a folder that is no export. Throws InputError for a damaged record.
std::optional<Original> read_original(const fs::path& folder);

// Writes the record into `out`, which is otherwise whole. `at_long` has the gains that this export
// folded in. An export of an export keeps the first original.
void write_original(const fs::path& source, int64_t original_length, const Scaling& at_long,
                    int64_t length, const fs::path& out);

}  // namespace ropesearch
