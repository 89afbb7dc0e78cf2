// A scaling as a model's config holds it.
#pragma once

#include "eval/io/files.h"
#include "search/space/yarn.h"

namespace ropesearch {

// Each value stands under every name that some engine reads. The attention factor is the long
// one's.
Json longrope_dict(const Scaling& at_short, const Scaling& at_long, int64_t original_length,
                   int64_t length);

// DeepSeek reads its softmax factor from either dict's `mscale_all_dim`.
Json yarn_dict(const YarnFit& fit, bool latent);

// `whole` with that dict as its only one, and the base and both lengths at its top level.
Json with_scaling(Json whole, const Json& scaling, double base, int64_t length);

// As json_text, but Python's Infinity and NaN stay what they were.
std::string config_text(Json config);

}  // namespace ropesearch
