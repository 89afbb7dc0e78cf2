// Loads the modules that link CUDA, MPI or Arrow, so that the program starts without those.
#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <stdexcept>
#include <string>

namespace ropesearch {

// Where a module such as "cuda" lies: beside the program in a build folder, or as it is installed.
inline std::filesystem::path module_path(const std::string& module) {
  const auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const std::string file = "libropesearch_" + module + ".so";
  return exists(folder / file) ? folder / file : folder.parent_path() / "lib/ropesearch" / file;
}

// The module is never unloaded.
inline void* load_module(const std::string& module) {
  const auto path = module_path(module);
  if (!exists(path)) throw std::runtime_error("this build has no " + path.filename().string());
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw std::runtime_error("cannot load " + path.filename().string() + ": " + dlerror());
  }
  return library;
}

template <class Function>
Function* load_function(const std::string& module, const char* name) {
  void* function = dlsym(load_module(module), name);
  if (function == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<Function*>(function);
}

}  // namespace ropesearch
