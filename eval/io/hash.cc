#include "eval/io/hash.h"

#include <fmt/format.h>
#include <xxhash.h>

namespace ropesearch {

uint64_t hash_bytes(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::string to_hex(uint64_t hash) { return fmt::format("{:016x}", hash); }

}  // namespace ropesearch
