#include "cli/parse.h"

#include <boost/program_options/parsers.hpp>
#include <boost/program_options/positional_options.hpp>
#include <cstdlib>

#include "cli/config_file.h"
#include "eval/io/nearest.h"
#include "eval/io/spelling.h"
#include "kernels/error.h"

namespace ropesearch::cli {
namespace {

// The value as its reader expects it. No shell expands the ~ of --out=~/run, or of a file.
std::string usual_spelling(const std::string& value, const po::value_semantic& semantic) {
  if (const auto* choice = dynamic_cast<const Choice*>(&semantic)) {
    for (const std::string_view name : choice->names) {
      if (bare_name(name) == bare_name(value)) return std::string(name);
    }
  }
  const std::string placeholder = semantic.name();
  if (placeholder.starts_with("PERCENT") && value.ends_with('%'))
    return value.substr(0, value.find_last_not_of(" %") + 1);
  const bool is_prose = placeholder == "TEXT" || placeholder.starts_with("TEXT ");
  const char* home = std::getenv("HOME");
  if (!is_prose && home != nullptr && (value == "~" || value.starts_with("~/")))
    return home + value.substr(1);
  return value;
}

// What is stored first stays.
void add_values(po::parsed_options parsed, po::variables_map& values) {
  for (po::option& option : parsed.options) {
    if (option.string_key.empty()) continue;
    const auto semantic = parsed.description->find(option.string_key, false).semantic();
    for (std::string& value : option.value) value = usual_spelling(value, *semantic);
  }
  po::store(parsed, values);
}

po::parsed_options parse_flags(const Command& command, const po::options_description& options,
                               const std::vector<std::string>& words) try {
  po::positional_options_description positional;
  if (command.positional != nullptr) {
    const bool takes_several = options.find(command.positional, false).semantic()->max_tokens() > 1;
    positional.add(command.positional, takes_several ? -1 : 1);
  }
  // An abbreviation that works today would break when a later option shares its prefix.
  const int style = po::command_line_style::default_style & ~po::command_line_style::allow_guessing;
  return po::command_line_parser(words).options(options).positional(positional).style(style).run();
} catch (const po::unknown_option& error) {
  std::vector<std::string_view> names;
  for (const auto& option : options.options()) names.emplace_back(option->long_name());
  const std::string typed = error.get_option_name();
  throw InputError("{}; the nearest is --{}, and --help lists all", error.what(),
                   nearest(bare_name(typed.substr(0, typed.find('='))), names));
}

}  // namespace

po::variables_map parse(const Command& command, const po::options_description& options,
                        const std::vector<std::string>& words) {
  po::variables_map values;
  add_values(parse_flags(command, options, words), values);
  if (values.count("config") == 0) return values;
  auto paths = values["config"].as<std::vector<std::string>>();
  std::ranges::reverse(paths);
  for (const std::string& path : paths) {
    po::parsed_options parsed(&options);
    parsed.options = read_config(path, command);
    try {
      add_values(parsed, values);
    } catch (const po::error& error) {
      throw InputError("{}: {}", path, error.what());
    }
  }
  return values;
}

}  // namespace ropesearch::cli
