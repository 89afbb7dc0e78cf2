#include "eval/text/decoder.h"

#include <fmt/ranges.h>

#include <boost/algorithm/string/replace.hpp>
#include <charconv>
#include <map>
#include <nlohmann/json.hpp>

#include "eval/text/piece.h"
#include "eval/text/steps.h"
#include "kernels/error.h"

namespace ropesearch::text {
namespace {

using Tokens = std::vector<std::string>;

constexpr const char* kReplacement = "\uFFFD";

// With U+FFFD for what is no UTF-8.
std::string repaired(const std::string& bytes) {
  using nlohmann::json;
  return json::parse(json(bytes).dump(-1, ' ', false, json::error_handler_t::replace));
}

// An added token may have characters that spell no byte, and then stands as it is.
std::string bytes_spelt(const std::string& token) {
  static const std::map<std::string, char, std::less<>> kBytes = [] {
    std::map<std::string, char, std::less<>> bytes;
    for (const std::string& spelling : byte_spellings())
      bytes.emplace(spelling, static_cast<char>(bytes.size()));
    return bytes;
  }();
  std::string bytes;
  for (size_t at = 0; at < token.size(); at += character_size(token[at])) {
    const auto found = kBytes.find(std::string_view(token).substr(at, character_size(token[at])));
    if (found == kBytes.end()) return token;
    bytes += found->second;
  }
  return bytes;
}

void unspell_bytes(Tokens& tokens, bool /*midway*/) {
  std::string bytes;
  for (const std::string& token : tokens) bytes += bytes_spelt(token);
  tokens = {repaired(bytes)};
}

// A run of tokens such as <0xC3> that is no UTF-8 gives one U+FFFD for each.
void byte_fallback(Tokens& tokens, bool /*midway*/) {
  Tokens decoded;
  std::string run;
  const auto end_run = [&] {
    if (repaired(run) != run) {
      decoded.insert(decoded.end(), run.size(), kReplacement);
    } else if (!run.empty()) {
      decoded.push_back(run);
    }
    run.clear();
  };
  for (const std::string& token : tokens) {
    unsigned byte = 0;
    if (token.size() == 6 && token.starts_with("<0x") && token.ends_with('>') &&
        std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5]) {
      run += static_cast<char>(byte);
    } else {
      end_run();
      decoded.push_back(token);
    }
  }
  end_run();
  tokens = std::move(decoded);
}

void fuse(Tokens& tokens, bool /*midway*/) { tokens = {fmt::format("{}", fmt::join(tokens, ""))}; }

Decoder strip(const std::string& content, int64_t start, int64_t stop) {
  return [=](Tokens& tokens, bool midway) {
    for (std::string& token : tokens) {
      for (int64_t i = 0; !midway && i < start && token.starts_with(content); ++i)
        token.erase(0, content.size());
      for (int64_t i = 0; i < stop && token.ends_with(content); ++i)
        token.resize(token.size() - content.size());
    }
  };
}

Decoder restore_spaces(const std::string& mark, bool prepends) {
  return [=](Tokens& tokens, bool midway) {
    for (std::string& token : tokens) {
      const bool opens = prepends && !midway && &token == &tokens.front();
      boost::replace_all(token, mark, opens ? "" : " ");
    }
  };
}

}  // namespace

Decoder read_decoder(const nlohmann::json& step) {
  if (step.is_null())
    return [](Tokens& tokens, bool) { tokens = {fmt::format("{}", fmt::join(tokens, " "))}; };
  const std::string type = step.at("type");
  if (type == "ByteLevel") return unspell_bytes;
  if (type == "ByteFallback") return byte_fallback;
  if (type == "Fuse") return fuse;
  if (type == "Strip") return strip(step.at("content"), step.at("start"), step.at("stop"));
  if (type == "Metaspace") {
    return restore_spaces(step.at("replacement"), step.value("prepend_scheme", "") != "never" &&
                                                      step.value("add_prefix_space", true));
  }
  if (type == "Replace" && step.at("pattern").contains("String")) {
    return [from = step["pattern"]["String"].get<std::string>(),
            to = step.at("content").get<std::string>()](Tokens& tokens, bool) {
      for (std::string& token : tokens) boost::replace_all(token, from, to);
    };
  }
  if (type != "Sequence") {
    return [type](Tokens&, bool) {
      throw InputError("tokenizer.json: the decoder \"{:.40}\" is not implemented", type);
    };
  }
  std::vector<Decoder> steps;
  for (const nlohmann::json& child : step.at("decoders")) steps.push_back(read_decoder(child));
  return [steps](Tokens& tokens, bool midway) {
    for (const Decoder& one : steps) one(tokens, midway);
  };
}

}  // namespace ropesearch::text
