// An export as a Hugging Face folder.
#pragma once

#include "search/export/form.h"

namespace ropesearch {

// The model's config with the scaling. Throws InputError if the engine would read it otherwise.
Json exported_config(const ExportRequest& request, const Source& source, Form form,
                     const Notify& notify);

// Links the weights that no gain changes. Small files are copied, so that editing the export cannot
// change the source.
void write_model_folder(const Source& source, const Json& config, const fs::path& out,
                        const Notify& notify);

}  // namespace ropesearch
