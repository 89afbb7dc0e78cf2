// The variables that huggingface_hub reads too.
#pragma once

#include "eval/io/files.h"

namespace ropesearch::hub {

fs::path cache_folder();
fs::path assets_folder();  // Ours, among those that other libraries keep beside that cache.
std::string endpoint();    // With no slash at its end.
bool is_offline();
std::string access_token();  // May be empty.

// For a message.
std::string masked(const std::string& text);

}  // namespace ropesearch::hub
