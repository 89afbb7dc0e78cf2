// The files of configs/demo, built into the program by cmake/Embed.cmake.
#pragma once

#include <span>
#include <string_view>

namespace ropesearch::cli {

struct EmbeddedFile {
  std::string_view path;
  std::string_view bytes;
};

std::span<const EmbeddedFile> embedded_files();

}  // namespace ropesearch::cli
