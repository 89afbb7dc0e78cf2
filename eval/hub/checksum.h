// The hub's ETag is a file's checksum.
#pragma once

#include "eval/io/files.h"

namespace ropesearch::hub {

// A large file's is its SHA-256, and a small one's the SHA-1 of its git blob. One of another
// length, as some mirrors give, says nothing against the file.
bool matches_etag(const fs::path& path, const std::string& etag);

}  // namespace ropesearch::hub
