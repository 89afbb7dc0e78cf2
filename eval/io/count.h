// Counts, sizes and durations as users write them. Each throws InputError, naming the option
// `name`.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/error.h"

namespace ropesearch {

// Such as 16, 131_072, 128k or 1.5M. The units are powers of 1024.
int64_t parse_count(const std::string& name, const std::string& written, int64_t least,
                    int64_t most);

// Counts between commas or spaces, in the order written. A comma that seems to group the digits of
// one number, as in 65,536, is refused.
std::vector<int64_t> parse_counts(const std::string& name, const std::string& written,
                                  int64_t least, int64_t most);

// Such as 40G, 4GB or 1.5 GiB. All are powers of 1024, as in Slurm and nvidia-smi.
int64_t parse_bytes(const std::string& name, const std::string& written);

// Such as 90, 3h30m or 45 min, or Slurm's 1:30:00, 2-12 and UNLIMITED.
double parse_seconds(const std::string& name, const std::string& written);

}  // namespace ropesearch
