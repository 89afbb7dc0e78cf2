// Files that cmake/Embed.cmake builds into the program.
#pragma once

#include <span>
#include <string_view>

namespace ropesearch::cli {

struct EmbeddedFile {
  std::string_view path;
  std::string_view bytes;
};

std::span<const EmbeddedFile> demo_files();          // configs/demo
std::span<const EmbeddedFile> completion_scripts();  // cli/completion

}  // namespace ropesearch::cli
