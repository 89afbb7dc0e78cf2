// The section of an export's README.md that says what was done, how well, and how to serve it.
#pragma once

#include "search/export/source.h"

namespace ropesearch {

// The source's card stays above it. `name` is the export's, and the only path in the section.
void write_model_card(const ExportRequest& request, const Source& source, const Exported& done,
                      const std::string& name, const fs::path& out);

}  // namespace ropesearch
