// The user's own tasks, as RULER's JSON Lines.
#pragma once

#include "eval/acceptance/items.h"

namespace ropesearch {

// RULER names every file validation.jsonl, in a folder named for the task.
std::string ruler_task_name(const fs::path& path);

// A context for each line. The answer is all of its `outputs`, joined by commas; or any one of
// them, if they repeat or the task's name begins with "qa". Throws InputError.
std::vector<ItemContext> read_ruler(const fs::path& path, const Chat& chat,
                                    const Tokenizer& tokenizer);

}  // namespace ropesearch
