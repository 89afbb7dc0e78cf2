// Runs render.py, which is part of the program, on the interpreter that was fixed when it was
// built.
#pragma once

#include "eval/io/files.h"

namespace ropesearch {

// Its answer to `job`. Throws InputError if there is no such interpreter or it lacks Jinja2.
Json run_renderer(const Json& job);

}  // namespace ropesearch
