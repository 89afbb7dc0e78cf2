// `ropesearch completion`, and the answers that its scripts ask for.
#include "cli/completion.h"

#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/embedded.h"
#include "kernels/error.h"

namespace ropesearch::cli {
namespace {

void declare(po::options_description& options) {
  add_choice(options, "shell", {"bash", "zsh", "fish"}, nullptr,
             "{}; the flag's name may be left out");
}

ExitCode run(const Arguments& arguments) {
  const std::string shell = arguments.text("shell");
  for (const EmbeddedFile& script : completion_scripts()) {
    if (script.path != "ropesearch." + shell) continue;
    print_result(arguments, {{"script", script.bytes}}, std::string(script.bytes));
    return kDone;
  }
  throw InputError("--shell {}: expected bash, zsh or fish", shell);
}

// What may follow `before`, where `typed` is the start of the word.
std::vector<std::string> next_words(const std::vector<std::string>& before,
                                    const std::string& typed) {
  std::vector<std::string> words;
  if (before.empty()) {
    for (const Command* command : all_commands()) words.emplace_back(command->name);
    words.insert(words.end(), {"--help", "--version"});
    return words;
  }
  const Command* command = find_command(before.front());
  if (command == nullptr) return words;
  const bool bare = before.size() == 1 && command->positional != nullptr;
  const std::string flag = bare ? std::string("--") + command->positional : before.back();
  const po::options_description options = options_of(*command);
  for (const auto& option : options.options()) {
    const std::string name = "--" + option->long_name();
    const auto* choice = dynamic_cast<const Choice*>(option->semantic().get());
    if (typed.starts_with('-')) {
      words.push_back(name);
    } else if (name == flag && choice != nullptr) {
      words.assign(choice->names.begin(), choice->names.end());
    }
  }
  return words;
}

}  // namespace

ExitCode complete(std::vector<std::string> words) {
  std::string typed;
  // bash makes a word of the = in --flag=value.
  if (!words.empty() && words.back() != "=") {
    typed = words.back();
    words.pop_back();
  }
  std::erase(words, "=");
  ExitCode code = kFailed;
  for (const std::string& word : next_words(words, typed)) {
    if (!word.starts_with(typed)) continue;
    std::cout << word << '\n';
    code = kDone;
  }
  return code;
}

const Command kCompletion{"completion",
                          "print a shell's completion script",
                          "source <(ropesearch completion bash)",
                          declare,
                          run,
                          "shell"};

}  // namespace ropesearch::cli
