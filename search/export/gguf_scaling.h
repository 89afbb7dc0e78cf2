// A scaling as a GGUF file holds it.
#pragma once

#include "eval/model/gguf.h"
#include "search/export/form.h"

namespace ropesearch {

// Replaces the file's scaling. Throws InputError if it has another shape than the model, or cannot
// hold this one.
Form rescale(Gguf& gguf, const ExportRequest& request, const Source& source);

}  // namespace ropesearch
