// The subcommands. Each lives in the file of its name.
#pragma once

#include "cli/options.h"

namespace ropesearch::cli {

enum ExitCode { kDone = 0, kFailed = 1, kBadInput = 2, kStoppedEarly = 75 };

// Every command also takes --json, --threads, --seed, --config and --help.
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
extern const Command kDemo;
extern const Command kExport;
extern const Command kInspect;
extern const Command kReport;
extern const Command kScore;
extern const Command kSearch;
extern const Command kSelftest;
extern const Command kTokenize;
extern const Command kValidate;

}  // namespace ropesearch::cli
