#include "eval/text/pipeline.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "eval/io/words.h"
#include "eval/text/steps.h"
#include "kernels/error.h"

namespace ropesearch::text {
namespace {

// Json keeps the order of keys, which takes quadratic time on a vocabulary.
using Node = nlohmann::json;

constexpr size_t kMaxSteps = 64;  // each one is a level of the call stack

// Calls `read` with the file's contents, and puts the file's name before any complaint.
template <class Read>
auto read_file(const fs::path& path, const Read& read) {
  const std::string contents = read_text(path);
  check_json(contents, path.string());
  try {
    return read(Node::parse(contents));
  } catch (const InputError& error) {
    throw InputError("{}: {}", path.string(), error.what());
  } catch (const Node::exception& error) {
    const std::string_view what = error.what();
    throw InputError("{}: {}; expected the file as the model's publisher wrote it", path.string(),
                     what.substr(what.find("] ") + 2));
  }
}

// Null if absent: the format treats the two alike.
const Node& field(const Node& node, const char* key) {
  static const Node null;
  return node.is_object() && node.contains(key) ? node.at(key) : null;
}

template <class Value>
Value field_or(const Node& node, const char* key, Value fallback) {
  const Node& value = field(node, key);
  return value.is_null() ? fallback : value.get<Value>();
}

const std::string& text_of(const Node& node) {
  if (!node.is_string()) throw InputError("found {:.40} where a string belongs", node.dump());
  return node.get_ref<const std::string&>();
}

Token id_of(const Node& node) {
  if (node.is_number_unsigned() && node.get<uint64_t>() < std::numeric_limits<Token>::max() / 2) {
    return node.get<Token>();
  }
  throw InputError("found {:.40} as a token's id; expected a whole number below 2^30", node.dump());
}

InputError unimplemented(std::string_view what, std::string_view found, std::string_view known) {
  return InputError("the {} \"{}\" is not implemented; use a model whose tokenizer has only {}",
                    what, found, known);
}

template <class Value>
Value choose(std::string_view what, std::string_view name,
             std::initializer_list<std::pair<std::string_view, Value>> choices) {
  std::vector<std::string_view> names;
  for (const auto& choice : choices) {
    if (choice.first == name) return choice.second;
    names.push_back(choice.first);
  }
  throw unimplemented(what, name, fmt::format("{}", fmt::join(names, ", ")));
}

Pattern read_pattern(const Node& step) {
  const Node& pattern = step.at("pattern");
  return pattern.contains("String") ? Pattern::literal(text_of(pattern.at("String")))
                                    : Pattern::regex(text_of(pattern.at("Regex")));
}

Step read_normalizer(const Node& step) {
  const std::string& type = text_of(step.at("type"));
  if (type == "NFC") return normalize(NormalForm::nfc);
  if (type == "NFD") return normalize(NormalForm::nfd);
  if (type == "NFKC") return normalize(NormalForm::nfkc);
  if (type == "NFKD") return normalize(NormalForm::nfkd);
  if (type == "Prepend") return prepend(text_of(step.at("prepend")));
  if (type == "Replace") return replace(read_pattern(step), text_of(step.at("content")));
  throw unimplemented("normalizer", type, "NFC, NFD, NFKC, NFKD, Prepend, Replace");
}

Step read_split(const Node& step) {
  const auto behavior = choose<Behavior>("Split behavior", text_of(step.at("behavior")),
                                         {{"Removed", Behavior::removed},
                                          {"Isolated", Behavior::isolated},
                                          {"MergedWithPrevious", Behavior::merged_with_previous},
                                          {"MergedWithNext", Behavior::merged_with_next},
                                          {"Contiguous", Behavior::contiguous}});
  return split(read_pattern(step), behavior, field_or(step, "invert", false));
}

Step read_metaspace(const Node& step) {
  // Older files have only add_prefix_space.
  const std::string old_scheme = field_or(step, "add_prefix_space", true) ? "always" : "never";
  const auto scheme =
      choose<PrependScheme>("prepend_scheme", field_or(step, "prepend_scheme", old_scheme),
                            {{"always", PrependScheme::always},
                             {"first", PrependScheme::first},
                             {"never", PrependScheme::never}});
  return metaspace(text_of(step.at("replacement")), scheme, field_or(step, "split", true));
}

Step read_pre_tokenizer(const Node& step) {
  const std::string& type = text_of(step.at("type"));
  if (type == "ByteLevel") {
    return byte_level(step.at("add_prefix_space").get<bool>(), field_or(step, "use_regex", true));
  }
  if (type == "Digits") return digits(step.at("individual_digits").get<bool>());
  if (type == "Metaspace") return read_metaspace(step);
  if (type == "Split") return read_split(step);
  throw unimplemented("pre-tokenizer", type, "ByteLevel, Digits, Metaspace, Split");
}

// The steps of one stage, which is null, a step, or a Sequence that lists more under `list_key`.
std::vector<const Node*> flatten(const Node& stage, const char* list_key) {
  if (stage.is_null()) return {};
  if (text_of(stage.at("type")) != "Sequence") return {&stage};
  std::vector<const Node*> steps;
  for (const Node& child : stage.at(list_key).get_ref<const Node::array_t&>()) {
    std::ranges::copy(flatten(child, list_key), std::back_inserter(steps));
  }
  if (steps.size() > kMaxSteps) {
    throw InputError("found {} {}; expected at most {}", steps.size(), list_key, kMaxSteps);
  }
  return steps;
}

Step read_stage(const Node& stage, const char* list_key, Step (*read_step)(const Node&)) {
  std::vector<Step> steps;
  for (const Node* step : flatten(stage, list_key)) steps.push_back(read_step(*step));
  return sequence(std::move(steps));
}

void add_merge(const Node& merge, Bpe& bpe) {
  if (merge.is_array() && merge.size() == 2) {
    return bpe.add_merge(text_of(merge[0]), text_of(merge[1]));
  }
  const std::string_view line = text_of(merge);
  if (line.starts_with("#version")) return;
  const size_t space = line.find(' ');
  if (space == std::string_view::npos) {
    throw InputError("found the merge \"{}\"; expected two tokens and a space between", line);
  }
  bpe.add_merge(line.substr(0, space), line.substr(space + 1));
}

Bpe read_model(const Node& model) {
  // The oldest files name no type.
  const auto type = field_or<std::string>(model, "type", model.contains("merges") ? "BPE" : "");
  if (type != "BPE") throw unimplemented("model", type, "BPE");
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!field_or<std::string>(model, key, "").empty()) {
      throw unimplemented("option", key, "plain BPE");
    }
  }
  if (field_or(model, "dropout", 0.0) != 0) throw unimplemented("option", "dropout", "plain BPE");

  BpeOptions options{.fuse_unknown = field_or(model, "fuse_unk", false),
                     .byte_fallback = field_or(model, "byte_fallback", false),
                     .ignore_merges = field_or(model, "ignore_merges", false)};
  if (!field(model, "unk_token").is_null()) options.unknown = text_of(model.at("unk_token"));
  const auto& entries = model.at("vocab").get_ref<const Node::object_t&>();
  StringMap<Token> vocabulary(entries.size());
  for (const auto& [token, id] : entries) vocabulary.emplace(token, id_of(id));

  Bpe bpe(std::move(vocabulary), options);
  for (const Node& merge : model.at("merges").get_ref<const Node::array_t&>())
    add_merge(merge, bpe);
  return bpe;
}

// Fills in both sets of added tokens, and returns their ids. The tokenizers library disregards the
// stored ids: a token keeps its place in the vocabulary, or takes the next one free.
StringMap<Token> read_added_tokens(const Node& entries, Pipeline& pipeline) {
  StringMap<Token> ids;
  std::vector<AddedToken> raw;
  std::vector<AddedToken> normalized;
  std::vector<AddedToken> special;
  for (const auto& [spelling, id] : pipeline.model.vocabulary()) pipeline.spellings[id] = spelling;
  auto next_id = static_cast<Token>(pipeline.model.size());
  for (const Node& entry : entries) {
    const std::string& content = text_of(entry.at("content"));
    if (content.empty()) continue;
    const Token id =
        ids.emplace(content, pipeline.model.find(content).value_or(next_id)).first->second;
    next_id = std::max(next_id, id + 1);
    AddedToken token{content, id, field_or(entry, "single_word", false),
                     field_or(entry, "lstrip", false), field_or(entry, "rstrip", false)};
    pipeline.spellings[id] = content;
    if (field_or(entry, "special", false)) {
      pipeline.special_contents[id] = content;
      special.push_back({content, id});
    }
    if (entry.at("normalized").get<bool>()) {
      pipeline.normalizer({content}, [&](const Piece& piece) {
        normalized.push_back(token);
        normalized.back().content = pipeline.spellings[id] = piece.bytes;
      });
    } else {
      raw.push_back(std::move(token));
    }
  }
  pipeline.raw_tokens = AddedTokens(std::move(raw));
  pipeline.normalized_tokens = AddedTokens(std::move(normalized));
  pipeline.special_tokens = AddedTokens(std::move(special));
  return ids;
}

// What the post-processor puts before a sequence. What it puts after one is of no use to a window
// that is cut from a longer text.
std::optional<Token> read_template_bos(const Node& post_processor) {
  std::vector<Token> prefix;
  for (const Node* step : flatten(post_processor, "processors")) {
    const std::string& type = text_of(step->at("type"));
    if (type == "ByteLevel") continue;  // It changes only offsets.
    if (type != "TemplateProcessing") {
      throw unimplemented("post-processor", type, "ByteLevel, TemplateProcessing");
    }
    for (const Node& item : step->at("single")) {
      if (!item.contains("SpecialToken")) break;
      const std::string& name = text_of(item.at("SpecialToken").at("id"));
      for (const Node& id : step->at("special_tokens").at(name).at("ids")) {
        prefix.push_back(id_of(id));
      }
    }
  }
  if (prefix.size() > 1) {
    throw InputError("the post-processor opens a sequence with {} tokens; at most 1 is implemented",
                     prefix.size());
  }
  return prefix.empty() ? std::nullopt : std::optional(prefix[0]);
}

std::optional<Token> read_config_bos(const Node& config, const StringMap<Token>& added,
                                     const Bpe& model) {
  const Node& token = field(config, "bos_token");
  if (!field_or(config, "add_bos_token", false) || token.is_null()) return std::nullopt;
  const std::string& content = text_of(token.is_object() ? token.at("content") : token);
  if (const auto found = added.find(content); found != added.end()) return found->second;
  if (const auto id = model.find(content)) return id;
  throw InputError("bos_token is \"{}\"; expected a token of tokenizer.json", content);
}

// Llama 2's tokenizer.json has a normalizer that puts a space mark before the text, even before a
// space, and after every special token. transformers' LlamaTokenizer has this Metaspace in its
// place. AutoTokenizer takes that class unless the model's family has one of its own.
std::optional<Step> llama_metaspace(const fs::path& folder) {
  constexpr Words kOwnClass{"granite llava ministral3 mistral mistral3 mixtral olmo2 olmo3 phi3"};
  const auto read = [&](const char* name) {
    return fs::exists(folder / name) ? read_large_json(folder / name) : Node::object();
  };
  const Node config = read("tokenizer_config.json");
  const auto name = field_or<std::string>(config, "tokenizer_class", "");
  const bool is_llama = name.starts_with("LlamaTokenizer");
  if (!is_llama && !name.starts_with("CodeLlamaTokenizer")) return std::nullopt;
  if (kOwnClass.has(field_or<std::string>(read("config.json"), "model_type", "llama")))
    return std::nullopt;
  const bool is_legacy = is_llama && field(config, "legacy") == true;
  const PrependScheme scheme = is_legacy ? PrependScheme::always : PrependScheme::first;
  return metaspace("▁", field(config, "add_prefix_space") == false ? PrependScheme::never : scheme,
                   false);
}

bool prepends_a_space_mark(const Node& root) {
  const std::vector<const Node*> steps = flatten(field(root, "normalizer"), "normalizers");
  return field(root, "pre_tokenizer").is_null() && steps.size() == 2 &&
         field(*steps[0], "prepend") == "▁" && field(*steps[1], "content") == "▁";
}

}  // namespace

Pipeline read_pipeline(const fs::path& folder) {
  if (!fs::exists(folder / "tokenizer.json")) {
    throw InputError(
        "{}: found no tokenizer.json; transformers writes one with "
        "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
        folder.string());
  }
  StringMap<Token> added;
  Pipeline pipeline = read_file(folder / "tokenizer.json", [&](const Node& root) {
    Pipeline result{
        .normalizer = read_stage(field(root, "normalizer"), "normalizers", read_normalizer),
        .pre_tokenizer =
            read_stage(field(root, "pre_tokenizer"), "pretokenizers", read_pre_tokenizer),
        .model = read_model(root.at("model")),
        .bos = read_template_bos(field(root, "post_processor")),
        .decoder = read_decoder(field(root, "decoder"))};
    if (const auto step = prepends_a_space_mark(root) ? llama_metaspace(folder) : std::nullopt) {
      result.normalizer = sequence({});
      result.pre_tokenizer = *step;
    }
    added = read_added_tokens(field(root, "added_tokens"), result);
    return result;
  });
  if (!pipeline.bos && fs::exists(folder / "tokenizer_config.json")) {
    pipeline.bos = read_file(folder / "tokenizer_config.json", [&](const Node& config) {
      return read_config_bos(config, added, pipeline.model);
    });
  }
  return pipeline;
}

}  // namespace ropesearch::text
