#include "eval/io/text_stream.h"

#include <utf8proc.h>
#include <zlib.h>
#include <zstd.h>

#include <cctype>
#include <memory>

#include "eval/io/words.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

namespace fs = std::filesystem;
using Pieces = std::function<std::string()>;

constexpr size_t kPieceBytes = 1 << 16;
constexpr Words kZstdExtensions{".zst .zstd"};

std::string lower_extension(const fs::path& path) {
  std::string extension = path.extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return extension;
}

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

// zlib passes on as it is what is not gzip.
Pieces open_file(const fs::path& path) {
  if (fs::is_directory(path))
    throw InputError("{}: expected a file, found a folder", path.string());
  gzFile opened = gzopen(path.c_str(), "rbe");
  if (opened == nullptr)
    throw InputError("{}: {}", path.string(), std::generic_category().message(errno));
  return [file = std::shared_ptr<gzFile_s>(opened, gzclose)] {
    std::string piece(kPieceBytes, '\0');
    const int count = gzread(file.get(), piece.data(), kPieceBytes);
    int status = Z_OK;
    const char* message = gzerror(file.get(), &status);  // It starts with the path.
    if (status != Z_OK) throw InputError("{}; the file is damaged or cut short", message);
    piece.resize(count);
    return piece;
  };
}

class ZstdPieces {
 public:
  explicit ZstdPieces(const fs::path& path) : name_(path), packed_(open_file(path)) {
    // What `zstd --long=31` writes. The window takes memory only as far as the file is read.
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax,
                           ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  }

  std::string operator()() {
    std::string piece(kPieceBytes, '\0');
    ZSTD_outBuffer out{piece.data(), piece.size(), 0};
    while (out.pos == 0) {
      if (used_ == input_.size()) {
        input_ = packed_();
        used_ = 0;
      }
      if (input_.empty() && !inside_frame_) break;
      ZSTD_inBuffer in{input_.data(), input_.size(), used_};
      const size_t status = ZSTD_decompressStream(context_.get(), &out, &in);
      if (ZSTD_isError(status) != 0) {
        throw InputError("{}: zstd says \"{}\"; try unpacking it yourself", name_,
                         ZSTD_getErrorName(status));
      }
      used_ = in.pos;
      inside_frame_ = status != 0;
      if (input_.empty() && out.pos == 0 && inside_frame_)
        throw InputError("{}: the file is cut short", name_);
    }
    piece.resize(out.pos);
    return piece;
  }

 private:
  std::string name_;
  Pieces packed_;
  std::shared_ptr<ZSTD_DCtx> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  std::string input_;
  size_t used_ = 0;
  bool inside_frame_ = false;
};

Pieces unpack(const fs::path& path) {
  return kZstdExtensions.has(lower_extension(path)) ? Pieces(ZstdPieces(path)) : open_file(path);
}

}  // namespace

std::string format_extension(const fs::path& path) {
  const std::string last = lower_extension(path);
  return last == ".gz" || kZstdExtensions.has(last) ? lower_extension(path.stem()) : last;
}

void require_utf8(std::string_view text, std::string_view source) {
  for (size_t end = 0; (end += end_of_text(text.substr(end))) < text.size(); ++end) {
    if (text[end] != 0)
      throw InputError("{}: not UTF-8 text at byte {}; write it as UTF-8", source, end);
  }
}

bool is_binary(const fs::path& path) {
  const std::string start = unpack(path)();
  const bool is_utf16 = start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF");
  return !is_utf16 && start.find('\0') != std::string::npos;
}

TextStream::TextStream(fs::path path) : path_(std::move(path)), next_(unpack(path_)) {}

bool TextStream::append_to(std::string& text) {
  constexpr size_t kLongestCharacter = 4;
  const std::string piece = next_();
  const std::string bytes = held_ + piece;
  size_t end = end_of_text(bytes);
  if (bytes.size() - end >= (piece.empty() ? 1 : kLongestCharacter)) {
    throw InputError("{}: not UTF-8 text at byte {}{}; save it as UTF-8", path_.string(),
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
