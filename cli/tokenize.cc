// `ropesearch tokenize`
#include <fmt/ranges.h>

#include <iostream>

#include "cli/commands.h"
#include "eval/text/tokenizer.h"

namespace ropesearch::cli {
namespace {

void declare(po::options_description& options) {
  auto add = options.add_options();
  add("text-file", value("TEXTFILE"), "UTF-8 text; the flag's name may be left out");
  add("model", value("MODEL"), "a Hugging Face folder or hub name; only its tokenizer is read");
}

ExitCode run(const Arguments& arguments) {
  const std::string text = read_text(arguments.text("text-file"));
  const std::vector<Token> ids =
      Tokenizer(model_folder(arguments, ModelFiles::tokenizer)).encode(text);
  std::cout << (arguments.flag("json") ? fmt::format("{{\"ids\":[{}]}}\n", fmt::join(ids, ","))
                                       : fmt::format("{}\n", fmt::join(ids, " ")));
  return kDone;
}

}  // namespace

const Command kTokenize{"tokenize",
                        "print a text's token ids, with no special token added",
                        "ropesearch tokenize book.txt --model HuggingFaceTB/SmolLM2-135M-Instruct",
                        declare,
                        run,
                        "text-file"};

}  // namespace ropesearch::cli
