// From `--model` to a folder, through the Hugging Face cache.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "eval/io/files.h"
#include "kernels/notify.h"

namespace ropesearch {

enum class ModelFiles { config, tokenizer, without_weights, all };

// Either may be empty.
struct HubObserver {
  // In bytes. Called on the caller's thread, last with done == total.
  std::function<void(const std::string& file, int64_t done, int64_t total)> progress;
  Notify notify;
};

// An existing folder is returned as it is. A hub name gives its snapshot in the cache, after
// downloading what is missing; a complete snapshot is used without the network. Throws InputError
// for what the user can correct, and std::runtime_error for a transfer that failed. A snapshot's
// folder is named for its commit.
fs::path resolve_model(const std::string& folder_or_name, ModelFiles files,
                       const HubObserver& observer,
                       const std::optional<std::string>& revision = {});

}  // namespace ropesearch
