#include "eval/io/bytes.h"

#include <zlib.h>
#include <zstd.h>

#include <cctype>
#include <cstdio>
#include <memory>
#include <utility>

#include "eval/io/words.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

namespace fs = std::filesystem;

constexpr size_t kPieceBytes = 1 << 16;
constexpr Words kZstdExtensions{".zst .zstd"};
constexpr std::string_view kGzipMark = "\x1F\x8B";

std::string lower_extension(const fs::path& path) {
  std::string extension = path.extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return extension;
}

std::string read_piece(FILE* file, const std::string& name) {
  std::string piece(kPieceBytes, '\0');
  piece.resize(std::fread(piece.data(), 1, piece.size(), file));
  if (std::ferror(file) != 0)
    throw InputError("{}: {}", name, std::generic_category().message(errno));
  return piece;
}

// As gzip does, it reads member after member, and ignores anything else that follows one.
class GzipPieces {
 public:
  GzipPieces(std::string name, std::string first, Pieces packed)
      : name_(std::move(name)), packed_(std::move(packed)), input_(std::move(first)) {
    constexpr int kGzipHeader = 16;
    if (inflateInit2(stream_.get(), kGzipHeader + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }

  std::string operator()() {
    std::string piece(kPieceBytes, '\0');
    z_stream& stream = *stream_;
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = kPieceBytes;
    while (stream.avail_out > 0 && !ended_) {
      if (input_.empty()) input_ = packed_();
      stream.next_in = reinterpret_cast<Bytef*>(input_.data());
      stream.avail_in = input_.size();
      const int status = inflate(&stream, Z_NO_FLUSH);
      input_.erase(0, input_.size() - stream.avail_in);
      if (status == Z_STREAM_END) {
        if (input_.size() < kGzipMark.size()) input_ += packed_();
        ended_ = !input_.starts_with(kGzipMark);
        inflateReset(&stream);
      } else if (status != Z_OK) {
        throw InputError("{}: {}; the file is damaged or cut short", name_,
                         stream.msg != nullptr ? stream.msg : "unexpected end of file");
      }
    }
    piece.resize(kPieceBytes - stream.avail_out);
    return piece;
  }

 private:
  std::string name_;
  Pieces packed_;
  std::shared_ptr<z_stream> stream_{new z_stream{}, [](z_stream* stream) {
                                      inflateEnd(stream);
                                      delete stream;
                                    }};
  std::string input_;
  bool ended_ = false;
};

class ZstdPieces {
 public:
  ZstdPieces(std::string name, Pieces packed) : name_(std::move(name)), packed_(std::move(packed)) {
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

}  // namespace

Pieces pieces_of(const fs::path& path) {
  if (fs::is_directory(path))
    throw InputError("{}: expected a file, found a folder", path.string());
  FILE* opened = std::fopen(path.c_str(), "rbe");
  if (opened == nullptr)
    throw InputError("{}: {}", path.string(), std::generic_category().message(errno));
  const std::shared_ptr<FILE> file(opened, [](FILE* done) { std::fclose(done); });
  return [file, path] { return read_piece(file.get(), path); };
}

Pieces pieces_of(ByteRanges file) {
  return [read = std::move(file.read), offset = int64_t{0}]() mutable {
    std::string piece = read(offset, kPieceBytes);
    offset += std::ssize(piece);
    return piece;
  };
}

Pieces pieces_of_stdin() {
  return [is_first = true]() mutable {
    std::string piece = read_piece(stdin, "stdin");
    if (std::exchange(is_first, false) && piece.starts_with("PAR1\x15"))
      throw InputError("stdin: found Parquet, which is read from its end; give --data its file");
    return piece;
  };
}

Pieces unpacked(const fs::path& name, Pieces packed) {
  if (kZstdExtensions.has(lower_extension(name))) return ZstdPieces(name, std::move(packed));
  std::string first = packed();
  if (first.starts_with(kGzipMark)) return GzipPieces(name, std::move(first), std::move(packed));
  return [first = std::move(first), rest = std::move(packed)]() mutable {
    return first.empty() ? rest() : std::exchange(first, {});
  };
}

bool has_packed_name(const fs::path& path) {
  const std::string last = lower_extension(path);
  return last == ".gz" || kZstdExtensions.has(last);
}

std::string format_extension(const fs::path& path) {
  return lower_extension(has_packed_name(path) ? path.stem() : path);
}

}  // namespace ropesearch
