// The user's own tasks, as JSON Lines: RULER's, or a context, a question and its answers.
#pragma once

#include "eval/acceptance/items.h"

namespace ropesearch {

// RULER names every file validation.jsonl, in a folder named for the task.
std::string own_task_name(const fs::path& path);

// Questions that follow one another with the same context share it. Any one of their `answers` is
// right. RULER's answer is all of its `outputs`; or any one, if they repeat or the task's name
// begins with "qa". Throws InputError.
std::vector<ItemContext> read_own_items(const fs::path& path, const Asking& asking,
                                        const Tokenizer& tokenizer);

}  // namespace ropesearch
