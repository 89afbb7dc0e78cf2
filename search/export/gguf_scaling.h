// An export as a GGUF file: the keys and tensors from which llama.cpp takes a scaling.
#pragma once

#include "search/export/form.h"
#include "search/export/gguf.h"

namespace ropesearch {

// The request's GGUF file under the long factors, at every length. Throws InputError if it is
// another model's.
Gguf rescaled_gguf(const ExportRequest& request, const Source& source, Form form);

}  // namespace ropesearch
