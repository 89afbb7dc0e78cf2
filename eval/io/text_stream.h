// A user's text, a piece at a time, so that a large file is read only as far as it is needed.
#pragma once

#include <string_view>

#include "eval/io/bytes.h"

namespace ropesearch {

// Throws InputError, naming `source`. A NUL passes, since a JSON string may hold one.
void require_utf8(std::string_view text, std::string_view source);

// By git's rule: whether there is a NUL near its start. Text that is marked as UTF-16 is not.
bool is_binary(const std::filesystem::path& path);

// Unpacks gzip and zstd, drops a byte-order mark and reads CRLF as LF. Every failure, text that is
// not UTF-8 included, is an InputError that names the file.
class TextStream {
 public:
  explicit TextStream(const std::filesystem::path& path) : TextStream(path, pieces_of(path)) {}
  TextStream(std::filesystem::path name, Pieces bytes);

  const std::filesystem::path& name() const { return name_; }
  // What the next `append_to` will give.
  const std::string& start();

  // Appends whole characters. False once the file has ended.
  bool append_to(std::string& text);

 private:
  std::filesystem::path name_;
  Pieces next_;  // Unpacked.
  std::string start_;
  std::string held_;   // A cut character or a CR, which the next bytes decide on.
  size_t offset_ = 0;  // Of `held_`, in the unpacked file.
};

}  // namespace ropesearch
