// Small tokenizer.json files, whose ids can be worked out by hand.
#pragma once

#include <fmt/format.h>

#include <string>

#include "eval/text/tokenizer.h"
#include "tests/support/fixtures.h"

namespace ropesearch {

// Each field is JSON. `extra` and `options` are further members of the file and of its model.
struct TokenizerFile {
  std::string vocab = R"({"a": 0, "b": 1, "c": 2, "Ġ": 3, "ab": 4, "bc": 5, "Ġa": 6, "aa": 7,
                          "abc": 8, "Ċ": 9, "1": 10, "11": 11, "Ã": 12, "©": 13})";
  std::string merges = R"(["b c", "a b", "Ġ a", "a a", "1 1"])";
  std::string pre_tokenizer = R"({"type": "ByteLevel", "add_prefix_space": false})";
  std::string normalizer = "null";
  std::string added_tokens = "[]";
  std::string options = R"("type": "BPE")";
  std::string extra = R"("version": "1.0")";
  std::string config = "{}";  // tokenizer_config.json

  std::string json() const {
    return fmt::format(R"({{"normalizer": {}, "pre_tokenizer": {}, "added_tokens": {}, {},
                            "model": {{"vocab": {}, "merges": {}, {}}}}})",
                       normalizer, pre_tokenizer, added_tokens, extra, vocab, merges, options);
  }

  Tokenizer load() const {
    const TempFolder folder;
    folder.write("tokenizer.json", json());
    folder.write("tokenizer_config.json", config);
    return Tokenizer(folder.path());
  }
};

}  // namespace ropesearch
