// A model's chat template.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/io/files.h"

namespace ropesearch {

// What it puts around a lone turn of the user's, up to where the answer begins.
struct ChatFrame {
  std::string before;
  std::string after;
};

bool has_chat_template(const fs::path& folder);

// With thinking switched off where the template allows. Both throw InputError.
std::string render_user_turn(const fs::path& folder, const std::string& text);
ChatFrame read_chat_frame(const fs::path& folder);

struct Rendered {
  std::string text;
  std::string refusal;  // The template's, in place of the text.
};

// Whole conversations, with no opening of a further turn. Each has `messages`, and may have
// `tools`. Throws InputError if the model has no template, or that cannot be run.
std::vector<Rendered> render_conversations(const fs::path& folder, Json conversations);

}  // namespace ropesearch
