// The files of weights in an export with head gains.
#pragma once

#include "search/export/source.h"

namespace ropesearch {

// Whether some loader takes a file of this name for weights, or for a guide to them.
bool names_weights(const std::string& name);

// Rewrites each file that holds a tensor which the gains change, and links the checkpoint's others.
// Throws before it writes if the disk lacks the room.
void write_folded_weights(const Source& source, const fs::path& out);

}  // namespace ropesearch
