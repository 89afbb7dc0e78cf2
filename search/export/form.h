// The form in which an engine takes a scaling, and the refusal where none can hold it.
#pragma once

#include <nlohmann/json.hpp>

#include "search/export/source.h"
#include "search/space/yarn.h"

namespace ropesearch {

struct WrittenConfig {
  Form form = Form::fixed;
  Json config;
};

// The model's config with the scaling, in the first form that the engine reads as it was scored.
// Unless the user asks for that, no form depends on the length of a prompt, a chunk or a batch.
// Throws InputError if there is none.
WrittenConfig exported_config(const ExportRequest& request, const Source& source,
                              const Notify& notify);

// Refuses a scaling that is not a YaRN which the engine runs.
YarnFit as_yarn(const ExportRequest& request, const Source& source);

}  // namespace ropesearch
