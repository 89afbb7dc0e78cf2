// Finds the subcommand, parses its options and turns errors into exit codes.
#include <tbb/global_control.h>
#include <tbb/task_arena.h>

#include <boost/program_options/errors.hpp>
#include <csignal>
#include <iostream>

#include "cli/completion.h"
#include "cli/job.h"
#include "cli/parse.h"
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
  // A limit on the size of files is then an error like any other.
  std::signal(SIGXFSZ, SIG_IGN);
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
