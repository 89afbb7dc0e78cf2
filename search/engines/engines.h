// How each engine reads a model's rotary settings.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "eval/io/words.h"
#include "search/space/restriction.h"

namespace ropesearch {

struct Engine {
  std::string_view name;
  std::string_view version;  // What these rules were read from.

  // Each of these lists what it looks at, the first choice first.
  Words dicts;
  Words type_keys;
  Words original_places;           // Of longrope's original length: "top", "inner".
  int64_t original_otherwise = 0;  // Zero stands for max_position_embeddings.

  // Besides the lists, the factor and the original length.
  Words longrope_keys;
  Words yarn_keys;

  // The families that can take a factor for each pair. An empty `only` means all.
  Words vector_only;
  Words vector_never;
  Words no_scaling;     // Families for which it reads no scaling at all.
  Words bare_longrope;  // Those whose dict must hold only the type and the two lists.
  Words plain_yarn;     // Those that it runs rightly only under YaRN's own attention factor.
  Words no_export;      // Those for which we cannot write its settings.
  bool has_short_factors = false;  // In use once it is set up for the long window.
  bool takes_gguf = false;

  std::string_view long_factors_apply;
  std::string_view serve;  // With {path} and {length}.

  bool takes_vector(std::string_view family) const;
  bool takes_attention_factor(std::string_view family) const;
  // What a search must keep to, for this engine to run its result. Throws InputError if it can run
  // none.
  Restriction restriction(std::string_view family) const;
  std::string serve_command(const std::string& path, int64_t length) const;
};

std::vector<std::string_view> engine_names();
// Throws InputError for an unknown name.
const Engine& find_engine(const std::string& name);

}  // namespace ropesearch
