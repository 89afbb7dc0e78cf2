#include "cli/version.h"

#include <fmt/format.h>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/module.h"

namespace ropesearch::cli {

// cmake/Commit.cmake writes the definition.
extern const char* const kCommit;

namespace {

std::string state_of(const std::string& module) {
  if (!std::filesystem::exists(module_path(module))) return "not built";
  try {
    load_module(module);
    return "yes";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace

std::string version_text() {
  std::string text = fmt::format("ropesearch {}\ncommit   {}\ncpu      yes, in fp32{}\n",
                                 ROPESEARCH_VERSION, kCommit, cpu_has_bf16() ? " or bf16" : "");
  for (const char* module : {"cuda", "cudnn", "mpi", "parquet"}) {
    text += fmt::format("{:<9}{}\n", module, state_of(module));
  }
  return text;
}

}  // namespace ropesearch::cli
