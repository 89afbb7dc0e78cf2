// The normalizers and pre-tokenizers of tokenizer.json, under that format's names.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "eval/text/pattern.h"
#include "eval/text/piece.h"

namespace ropesearch::text {

// Each step is given the output of the one before. With none, pieces pass unchanged.
Step sequence(std::vector<Step> steps);

enum class NormalForm { nfc, nfd, nfkc, nfkd };
Step normalize(NormalForm form);

Step prepend(std::string prefix);
Step replace(Pattern pattern, std::string content);

// What becomes of a delimiter. With `invert`, the delimiters are what the pattern does not match.
enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };
Step split(Pattern pattern, Behavior behavior, bool invert = false);

Step digits(bool individual);

// The character that spells each byte.
std::array<std::string, 256> byte_spellings();

// GPT-2's: splits into words if `use_regex`, then spells each byte as a printable character.
Step byte_level(bool add_prefix_space, bool use_regex);

// SentencePiece's: spells a space as `replacement`, and may open pieces with one.
enum class PrependScheme { always, first, never };
Step metaspace(const std::string& replacement, PrependScheme scheme, bool split_words);

}  // namespace ropesearch::text
