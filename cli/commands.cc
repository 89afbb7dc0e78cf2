#include "cli/commands.h"

namespace ropesearch::cli {
namespace {

constexpr const Command* kCommands[] = {&kSearch,   &kValidate, &kCompare,   &kReport, &kDemo,
                                        &kInspect,  &kExport,   &kCheck,     &kScore,  &kTokenize,
                                        &kSelftest, &kBench,    &kCompletion};
constexpr unsigned kHelpWidth = 100;

}  // namespace

std::span<const Command* const> all_commands() { return kCommands; }

const Command* find_command(std::string_view name) {
  const auto* found = std::ranges::find(kCommands, name, &Command::name);
  return found == std::end(kCommands) ? nullptr : *found;
}

po::options_description options_of(const Command& command) {
  po::options_description options("Options", kHelpWidth);
  command.declare(options);
  auto add = options.add_options();
  if (options.find_nothrow("model", false) != nullptr)
    add("revision", value("NAME"), "of a --model on the hub: a branch, a tag or a commit");
  add("seed", value("N", "0"), "seeds every random choice");
  add("threads", value("N"), "CPU threads (default: all)");
  add("json", po::bool_switch(), "print one JSON object");
  add("config", po::value<std::vector<std::string>>()->value_name("FILE"),
      "an INI file of options; may be repeated. Later files win, and flags over all");
  add("help,h", po::bool_switch(), "print this help");
  return options;
}

}  // namespace ropesearch::cli
