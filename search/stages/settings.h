// From a request to what is searched for, and to what the run is tied to.
#pragma once

#include "search/results/settings.h"
#include "search/stages/request.h"

namespace ropesearch {

// Reads `--init`, too. Throws InputError.
Extension make_extension(const SearchRequest& request, const ModelConfig& config,
                         const Notify& notify);

// Takes the needles' count and wording, where they are not given, from the run in `folder`.
Settings with_recorded_needles(Settings settings, const fs::path& folder);

SearchSettings describe(const SearchRequest& request, const Extension& extension,
                        const Model& model, const std::vector<Document>& documents);

}  // namespace ropesearch
