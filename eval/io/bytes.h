// The bytes of a file, wherever it is.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

namespace ropesearch {

// Gives the next bytes at each call, and none at the end.
using Pieces = std::function<std::string()>;

// A file that can be read in any order.
struct ByteRanges {
  int64_t size = 0;
  std::function<std::string(int64_t offset, int64_t count)> read;  // Fewer at the file's end.
};

// These and their results throw InputError, naming the file.
Pieces pieces_of(const std::filesystem::path& path);
Pieces pieces_of(ByteRanges file);
Pieces pieces_of_stdin();

// Undoes gzip, which is known by its first bytes, and zstd, which is known by `name`.
Pieces unpacked(const std::filesystem::path& name, Pieces packed);

// Whether its last extension is that of either.
bool has_packed_name(const std::filesystem::path& path);

// In lower case, and without that of gzip or zstd: ".jsonl" for "a.JSONL.gz".
std::string format_extension(const std::filesystem::path& path);

}  // namespace ropesearch
