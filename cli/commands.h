// The subcommands. Each lives in the file of its name.
#pragma once

#include <span>

#include "cli/options.h"

namespace ropesearch::cli {

enum ExitCode { kDone = 0, kFailed = 1, kBadInput = 2, kStoppedEarly = 75 };

struct Command {
  const char* name;
  const char* summary;
  const char* example;
  void (*declare)(po::options_description& options);
  ExitCode (*run)(const Arguments& arguments);
  const char* positional = nullptr;  // The option that a bare argument stands for.
};

extern const Command kBench;
extern const Command kCheck;
extern const Command kCompare;
extern const Command kCompletion;
extern const Command kDemo;
extern const Command kExport;
extern const Command kInspect;
extern const Command kReport;
extern const Command kScore;
extern const Command kSearch;
extern const Command kSelftest;
extern const Command kTokenize;
extern const Command kValidate;

// In the order of the help.
std::span<const Command* const> all_commands();
// Null for an unknown name.
const Command* find_command(std::string_view name);
// Its own, and --json, --threads, --seed, --config and --help, which every command takes.
po::options_description options_of(const Command& command);

}  // namespace ropesearch::cli
