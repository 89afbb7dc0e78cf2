// The decoders of tokenizer.json: from tokens' spellings back to text.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace ropesearch::text {

// `midway` is for tokens that go on from others, whose first space is then the text's own.
using Decoder = std::function<void(std::vector<std::string>& tokens, bool midway)>;

// A step that is not implemented throws InputError only when it is run, since most work decodes
// nothing.
Decoder read_decoder(const nlohmann::json& step);

}  // namespace ropesearch::text
