// `ropesearch --version`
#pragma once

#include <string>

namespace ropesearch::cli {

// The version, the commit, and each backend and module. It loads the modules, to see if they can
// be.
std::string version_text();

}  // namespace ropesearch::cli
