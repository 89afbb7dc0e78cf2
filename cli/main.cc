// Finds the subcommand, parses its options and turns errors into exit codes.
#include <tbb/global_control.h>
#include <tbb/task_arena.h>

#include <boost/program_options/parsers.hpp>
#include <boost/program_options/positional_options.hpp>
#include <iostream>
#include <sstream>

#include "cli/completion.h"
#include "cli/job.h"
#include "cli/progress.h"
#include "cli/version.h"
#include "kernels/error.h"

namespace ropesearch::cli {
namespace {

void print_usage(std::ostream& out) {
  out << "ropesearch lengthens a language model's context window by searching RoPE factors.\n\n"
         "Usage: ropesearch COMMAND [OPTIONS]\n\n";
  for (const Command* command : all_commands()) {
    out << fmt::format("  {:<12}{}\n", command->name, command->summary);
  }
  out << "\n`ropesearch COMMAND --help` lists a command's options, and `ropesearch --version` "
         "the backends.\n";
}

// Boost keeps the quotes of an INI value, where a shell would have removed them.
std::string unquoted(const std::string& text) {
  const bool quoted = text.size() >= 2 && (text[0] == '"' || text[0] == '\'') &&
                      text.find(text[0], 1) == text.size() - 1;
  return quoted ? text.substr(1, text.size() - 2) : text;
}

po::variables_map parse(const Command& command, const po::options_description& options,
                        const std::vector<std::string>& words) {
  po::positional_options_description positional;
  if (command.positional != nullptr) positional.add(command.positional, 1);
  // An abbreviation that works today would break when a later option shares its prefix.
  const int style = po::command_line_style::default_style & ~po::command_line_style::allow_guessing;
  po::variables_map values;
  po::store(
      po::command_line_parser(words).options(options).positional(positional).style(style).run(),
      values);
  if (values.count("config") > 0) {
    const std::string path = values["config"].as<std::string>();
    std::istringstream file(read_text(path));
    try {
      po::parsed_options parsed = po::parse_config_file(file, options);
      for (po::option& option : parsed.options) {
        for (std::string& text : option.value) text = unquoted(text);
      }
      po::store(parsed, values);
    } catch (const po::error& error) {
      throw InputError("{}: {}", path, error.what());
    }
  }
  return values;
}

ExitCode run(const Command& command, const std::vector<std::string>& words) {
  const po::options_description options = options_of(command);
  std::vector<std::string> command_line = {"ropesearch", command.name};
  command_line.insert(command_line.end(), words.begin(), words.end());
  const Arguments arguments(parse(command, options, words), command_line);
  if (arguments.flag("help")) {
    std::cout << "ropesearch " << command.name << ": " << command.summary << "\n\nExample:\n  "
              << command.example << "\n\n"
              << options;
    return kDone;
  }
  const auto threads = arguments.optional_count("threads", 1, 4096);
  if (!threads) return command.run(arguments);
  const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, *threads);
  return tbb::task_arena(static_cast<int>(*threads)).execute([&] {
    return command.run(arguments);
  });
}

ExitCode dispatch(const std::vector<std::string>& words) {
  if (words.empty()) {
    print_usage(std::cerr);
    return kBadInput;
  }
  if (words[0] == "--help" || words[0] == "-h" || words[0] == "help") {
    print_usage(std::cout);
    return kDone;
  }
  if (words[0] == "--version") {
    std::cout << version_text();
    return kDone;
  }
  const std::vector<std::string> rest(words.begin() + 1, words.end());
  if (words[0] == "__complete") return complete(rest);
  if (const Command* command = find_command(words[0])) return run(*command, rest);
  throw InputError("unknown command \"{}\"; `ropesearch --help` lists them", words[0]);
}

ExitCode fail(ExitCode code, const std::string& message) {
  say("ropesearch: " + message);
  abort_ranks(code);
  return code;
}

}  // namespace
}  // namespace ropesearch::cli

int main(int argc, char** argv) {
  using namespace ropesearch::cli;
  try {
    const ExitCode code = dispatch({argv + 1, argv + argc});
    return std::cout.flush() ? code : fail(kFailed, "cannot write to standard output");
  } catch (const ropesearch::InputError& error) {
    return fail(kBadInput, error.what());
  } catch (const po::error& error) {
    return fail(kBadInput, std::string(error.what()) + "; see --help");
  } catch (const std::bad_alloc&) {
    return fail(kBadInput, "too little memory");
  } catch (const std::exception& error) {
    return fail(kFailed, error.what());
  }
}
