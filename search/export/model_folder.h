// An export as a Hugging Face folder.
#pragma once

#include "search/export/form.h"

namespace ropesearch {

// With `link`, the weights that no gain changes are links. No other file ever is, since libraries
// write those in place.
void write_model_folder(const Source& source, const Json& config, bool link, const fs::path& out,
                        const Notify& notify);

}  // namespace ropesearch
