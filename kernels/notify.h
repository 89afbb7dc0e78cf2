// How inner layers speak to the user.
#pragma once

#include <functional>
#include <string>

namespace ropesearch {

// Receives a line that the user should see.
using Notify = std::function<void(const std::string&)>;

}  // namespace ropesearch
