// `ropesearch tokenize`
#include <fmt/ranges.h>

#include <iostream>
#include <iterator>
#include <nlohmann/json.hpp>
#include <sstream>

#include "cli/commands.h"
#include "cli/progress.h"
#include "eval/chat/template.h"
#include "eval/text/tokenizer.h"
#include "kernels/error.h"

namespace ropesearch::cli {
namespace {

void declare(po::options_description& options) {
  auto add = options.add_options();
  add("text-file", value("TEXTFILE"), "UTF-8 text; the flag's name may be left out");
  add("model", value("MODEL"), "a Hugging Face folder or hub name; only its tokenizer is read");
  add("chat", po::bool_switch(), "as a user's turn in the model's chat template, up to the answer");
  add("decode", po::bool_switch(), "the file has ids, as this prints them; print their text");
  add_data_options(options);
  options.add_options()("max-data-tokens", value("N", "16M"), "the most to read of --data");
}

ExitCode decode(const Arguments& arguments, const std::string& written,
                const Tokenizer& tokenizer) {
  std::istringstream stream(written);
  const std::vector<Token> ids(std::istream_iterator<Token>{stream}, {});
  if (!stream.eof() || arguments.flag("chat"))
    throw InputError("--decode takes ids with spaces between, and no --chat");
  const std::string text = tokenizer.decode(ids);
  print_result(arguments, {{"text", text}}, text + "\n");
  return kDone;
}

// A line for each document, as the other commands read it.
ExitCode print_documents(const Arguments& arguments) {
  for (const char* name : {"chat", "decode"}) {
    if (arguments.given(name)) throw InputError("--{} does not go with --data; drop one", name);
  }
  CorpusSource source = corpus_source(arguments);
  source.model_folder = model_folder(arguments, ModelFiles::tokenizer);
  const int64_t most = arguments.count("max-data-tokens");
  Json documents = Json::array();
  std::string lines;
  for (const Document& document :
       read_corpus(source, {.document_tokens = most, .total_tokens = most},
                   Tokenizer(source.model_folder).for_plain_text(), say)) {
    documents.push_back({{"name", document.name}, {"ids", document.tokens}});
    lines += fmt::format("{}\n", fmt::join(document.tokens, " "));
  }
  print_result(arguments, {{"documents", std::move(documents)}}, lines);
  return kDone;
}

ExitCode run(const Arguments& arguments) {
  if (arguments.given("data") && !arguments.given("text-file")) return print_documents(arguments);
  const std::string text = read_text(arguments.text("text-file"));
  const fs::path folder = model_folder(arguments, ModelFiles::tokenizer);
  const Tokenizer tokenizer(folder);
  if (arguments.flag("decode")) return decode(arguments, text, tokenizer);
  const std::vector<Token> ids = tokenizer.encode(
      arguments.flag("chat") ? render_user_turn(folder, tokenizer.plain(text)) : text);
  std::cout << (arguments.flag("json") ? fmt::format("{{\"ids\":[{}]}}\n", fmt::join(ids, ","))
                                       : fmt::format("{}\n", fmt::join(ids, " ")));
  return kDone;
}

}  // namespace

const Command kTokenize{"tokenize",
                        "print the token ids of a text or of --data, with no special token added",
                        "ropesearch tokenize book.txt --model HuggingFaceTB/SmolLM2-135M-Instruct",
                        declare,
                        run,
                        "text-file"};

}  // namespace ropesearch::cli
