// One spelling for the text model's config, whatever the family and the layout.
#pragma once

#include "eval/io/fields.h"

namespace ropesearch {

// Takes the text model out of a multimodal config, and fills in transformers' defaults. The base is
// `rope_theta`, at the top or in the dict. The dict is that of the layers that take a scaling, and
// the others' base is `rope_local_base_freq`. `partial_rotary_factor` is only at the top.
Json text_config(const Json& json, const std::string& source);

// The dict that counts. With both present, transformers takes `rope_scaling`, unless it is empty.
Fields rope_dict(const Fields& config);

// The rotated part of a head.
int64_t rotary_width(const Fields& config, int64_t head_dim);

}  // namespace ropesearch
