// Text on its way through a tokenizer, which remembers where in the input each byte came from.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ropesearch::text {

// Where a piece begins: at the start of a text, at that of an input which goes on from other text,
// or further on in either.
enum class Place { start, midway, inside };

struct Piece {
  std::string_view bytes;  // UTF-8
  // For each byte, the offset in the input where its source ends. Empty if nobody asked.
  std::span<const size_t> ends;
  Place place = Place::inside;

  size_t size() const { return bytes.size(); }

  Piece slice(size_t begin, size_t end) const {
    return {bytes.substr(begin, end - begin),
            ends.empty() ? ends : ends.subspan(begin, end - begin),
            begin == 0 ? place : Place::inside};
  }
};

// Receives pieces in order, never an empty one. A piece is valid only during the call.
using Sink = std::function<void(const Piece&)>;

// A normalizer or a pre-tokenizer: it rewrites a piece, splits it, or both.
using Step = std::function<void(const Piece&, const Sink&)>;

// A changed copy of a piece that is not empty, built from left to right.
class Rewrite {
 public:
  explicit Rewrite(const Piece& source) : source_(source) {}

  void copy(size_t begin, size_t end) {
    const Piece kept = source_.slice(begin, end);
    bytes_ += kept.bytes;
    ends_.insert(ends_.end(), kept.ends.begin(), kept.ends.end());
  }

  // `bytes` stand for source text that stops at `end`; 0 puts them before the source.
  void put(std::string_view bytes, size_t end) {
    bytes_ += bytes;
    if (source_.ends.empty()) return;
    ends_.resize(bytes_.size(), end == 0 ? source_.ends[0] - 1 : source_.ends[end - 1]);
  }

  void send(const Sink& sink) const {
    if (!bytes_.empty()) sink({bytes_, ends_, source_.place});
  }

 private:
  Piece source_;
  std::string bytes_;
  std::vector<size_t> ends_;
};

// Bytes in the UTF-8 character that starts with `lead`.
constexpr size_t character_size(char lead) {
  const auto byte = static_cast<unsigned char>(lead);
  return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

constexpr bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

}  // namespace ropesearch::text
