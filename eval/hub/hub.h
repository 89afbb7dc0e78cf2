// From `--model` to a folder, through the Hugging Face cache.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "eval/io/files.h"

namespace ropesearch {

enum class ModelFiles { config, tokenizer, without_weights, all };

// In bytes. Called on the caller's thread, last with done == total. May be empty.
using DownloadProgress = std::function<void(const std::string& file, int64_t done, int64_t total)>;

// An existing folder is returned as it is. A hub name gives its snapshot in the cache, after
// downloading what is missing; a complete snapshot is used without the network. Throws InputError
// for what the user can correct, and std::runtime_error for a transfer that failed.
fs::path resolve_model(const std::string& folder_or_name, ModelFiles files,
                       const DownloadProgress& progress);

}  // namespace ropesearch
