// Fingerprints and checksums. They are stored in run folders, so the function must never change.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace ropesearch {

// XXH3, 64 bits.
uint64_t hash_bytes(std::span<const std::byte> bytes, uint64_t seed = 0);

template <class Range>
uint64_t hash_of(const Range& values, uint64_t seed = 0) {
  return hash_bytes(std::as_bytes(std::span(values)), seed);
}

std::string to_hex(uint64_t hash);

}  // namespace ropesearch
