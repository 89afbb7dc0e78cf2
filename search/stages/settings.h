// What a run is tied to, as settings.json holds it.
#pragma once

#include "search/stages/request.h"

namespace ropesearch {

// Reads `--init`, too. Throws InputError.
Extension make_extension(const SearchRequest& request, const ModelConfig& config,
                         const Notify& notify);

// Everything but the device's part. Paths are no part of it: a run may move, and so may its inputs.
Json describe(const SearchRequest& request, const Extension& extension, const Model& model,
              const std::vector<Document>& documents);

}  // namespace ropesearch
