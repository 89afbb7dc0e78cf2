#include "eval/io/text_stream.h"

#include <utf8proc.h>

#include <utility>

#include "kernels/error.h"

namespace ropesearch {
namespace {

namespace fs = std::filesystem;

// The offset of the first byte that is a NUL or no part of a whole UTF-8 character, or the size.
size_t end_of_text(std::string_view bytes) {
  const auto* data = reinterpret_cast<const utf8proc_uint8_t*>(bytes.data());
  utf8proc_ssize_t offset = 0;
  while (offset < std::ssize(bytes) && data[offset] != 0) {
    utf8proc_int32_t code = 0;
    const auto length = data[offset] < 0x80
                            ? 1
                            : utf8proc_iterate(data + offset, std::ssize(bytes) - offset, &code);
    if (length < 0) break;
    offset += length;
  }
  return offset;
}

}  // namespace

void require_utf8(std::string_view text, std::string_view source) {
  for (size_t end = 0; (end += end_of_text(text.substr(end))) < text.size(); ++end) {
    if (text[end] != 0)
      throw InputError("{}: not UTF-8 text at byte {}; write it as UTF-8", source, end);
  }
}

bool is_binary(const fs::path& path) {
  const std::string start = unpacked(path, pieces_of(path))();
  const bool is_utf16 = start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF");
  return !is_utf16 && start.find('\0') != std::string::npos;
}

TextStream::TextStream(fs::path name, Pieces bytes)
    : name_(std::move(name)), next_(unpacked(name_, std::move(bytes))) {}

const std::string& TextStream::start() {
  if (start_.empty()) append_to(start_);
  return start_;
}

bool TextStream::append_to(std::string& text) {
  if (!start_.empty()) {
    text += std::exchange(start_, {});
    return true;
  }
  constexpr size_t kLongestCharacter = 4;
  const std::string piece = next_();
  const std::string bytes = held_ + piece;
  size_t end = end_of_text(bytes);
  if (bytes.size() - end >= (piece.empty() ? 1 : kLongestCharacter)) {
    throw InputError("{}: not UTF-8 text at byte {}{}; save it as UTF-8", name_.string(),
                     offset_ + end,
                     bytes[end] != 0 ? "" : ", which is a NUL as in UTF-16 or a binary file");
  }
  if (!piece.empty() && end > 0 && bytes[end - 1] == '\r') --end;
  held_ = bytes.substr(end);
  const size_t mark = offset_ == 0 && bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0;
  const std::string_view whole = std::string_view(bytes).substr(0, end);
  for (size_t at = mark; at < end;) {
    const size_t line_end = std::min(whole.find("\r\n", at), end);
    text += whole.substr(at, line_end - at);
    at = line_end + 1;
  }
  offset_ += end;
  return !bytes.empty();
}

}  // namespace ropesearch
