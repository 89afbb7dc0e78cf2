// Loads the modules that link CUDA, MPI or Arrow, so that the program starts without those.
#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <stdexcept>
#include <string>

namespace ropesearch {

// A function of a module that lies beside the running program. The module is never unloaded.
template <class Function>
Function* load_function(const std::string& module, const char* name) {
  const auto path = std::filesystem::read_symlink("/proc/self/exe").parent_path() / module;
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr) throw std::runtime_error("cannot load " + module + ": " + dlerror());
  return reinterpret_cast<Function*>(function);
}

}  // namespace ropesearch
