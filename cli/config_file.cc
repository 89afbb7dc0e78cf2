#include "cli/config_file.h"

#include <fmt/ranges.h>

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <boost/property_tree/ini_parser.hpp>
#include <map>
#include <set>
#include <sstream>

#include "cli/progress.h"
#include "eval/io/nearest.h"
#include "eval/io/text_stream.h"
#include "eval/io/words.h"
#include "kernels/error.h"

namespace ropesearch::cli {
namespace {

// Several commands have these, and each means something else by them.
constexpr Words kOwnMeanings{"out samples needles objective"};
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

struct Entry {
  std::string source;                // file:line
  const Command* section = nullptr;  // If it stands under a command's name.
  std::string key;
  std::string value;
};

std::string trimmed(std::string_view text) {
  for (size_t size = 0; size != text.size();) {
    size = text.size();
    for (const std::string_view space : {std::string_view(" "), {"\t"}, kNoBreakSpace}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return std::string(text);
}

// A comment starts at a ; after a space, or at a # between spaces. "Ticket #{key}" has none.
std::string without_comment(std::string_view text) {
  const auto is_space = [&](size_t at) {
    return at >= text.size() || text[at] == ' ' || text[at] == '\t';
  };
  for (size_t at = 1; at < text.size(); ++at) {
    if (is_space(at - 1) && (text[at] == ';' || (text[at] == '#' && is_space(at + 1))))
      return trimmed(text.substr(0, at));
  }
  return trimmed(text);
}

// Quotes keep everything between them, and go as they would in a shell.
std::string value_of(const std::string& written) {
  const std::string text = trimmed(written);
  if (text.starts_with('"') || text.starts_with('\'')) {
    const size_t end = text.find(text[0], 1);
    if (end != std::string::npos) {
      const std::string rest = trimmed(text.substr(end + 1));
      if (rest.empty() || rest[0] == '#' || rest[0] == ';') return text.substr(1, end - 1);
    }
  }
  return without_comment(" " + text);
}

std::string key_of(const std::string& written) {
  std::string key = boost::replace_all_copy(boost::to_lower_copy(trimmed(written)), "_", "-");
  return key.starts_with("--") ? key.substr(2) : key;
}

std::string read_short_text(const fs::path& path) {
  std::string text;
  for (TextStream stream(path); stream.append_to(text);) {
    if (text.size() > kMaxConfigBytes)
      throw InputError("{}: longer than the limit of {} MiB", path.string(), kMaxConfigBytes >> 20);
  }
  std::ranges::replace(text, '\r', '\n');
  return text;
}

// Boost's reader refuses a key that comes again, as `data` may, so it gets one line at a time.
std::vector<Entry> read_entries(const fs::path& path) {
  std::istringstream file(read_short_text(path));
  std::vector<Entry> entries;
  const Command* section = nullptr;
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    const std::string source = fmt::format("{}:{}", path.string(), ++number);
    line = trimmed(line);
    // It keeps no section that is empty.
    const bool opens_section = line.starts_with('[');
    std::istringstream stream(opens_section ? line + "\nkey=" : line);
    boost::property_tree::ptree tree;
    try {
      boost::property_tree::read_ini(stream, tree);
    } catch (const boost::property_tree::ini_parser_error& error) {
      throw InputError("{}: {}; expected key = value, a [section] or a # comment", source,
                       error.message());
    }
    for (const auto& [name, child] : tree) {
      if (opens_section) {
        section = find_command(key_of(name));
      } else {
        entries.push_back({source, section, key_of(name), value_of(child.data())});
      }
    }
  }
  return entries;
}

using Keys = std::set<std::string>;

Keys keys_of(const Command& command) {
  Keys keys;
  const po::options_description options = options_of(command);
  for (const auto& option : options.options()) keys.insert(option->long_name());
  // It has this flag only to say that it is for `search`.
  if (&command == &kValidate) keys.erase("needles");
  return keys;
}

void check_key(const Entry& entry, const Keys& known) {
  if (entry.key == "config")
    throw InputError("{}: a file cannot name another; give --config twice", entry.source);
  if (known.contains(entry.key)) return;
  const std::vector<std::string_view> names(known.begin(), known.end());
  throw InputError(
      R"({}: {} option "{:.60}"; the nearest is "{}")", entry.source,
      entry.section ? fmt::format("{} has no", entry.section->name) : "no command has the",
      entry.key, nearest(entry.key, names));
}

}  // namespace

std::vector<po::option> read_config(const fs::path& path, const Command& command) {
  std::map<const Command*, Keys> keys;
  Keys all_keys;
  for (const Command* one : all_commands()) all_keys.merge(Keys(keys[one] = keys_of(*one)));

  const std::vector<Entry> entries = read_entries(path);
  Keys shared;
  Keys in_own_section;
  for (const Entry& entry : entries) {
    check_key(entry, entry.section ? keys[entry.section] : all_keys);
    if (entry.section == nullptr) shared.insert(entry.key);
    if (entry.section == &command) in_own_section.insert(entry.key);
  }
  const auto has_all = [&](const Command* one) { return std::ranges::includes(keys[one], shared); };
  const bool is_anothers = !has_all(&command) && std::ranges::any_of(all_commands(), has_all);

  std::vector<po::option> options;
  Keys left;
  for (const auto& [source, section, key, value] : entries) {
    if (section != &command && (section != nullptr || in_own_section.contains(key))) continue;
    if (section == nullptr &&
        (!keys[&command].contains(key) || (is_anothers && kOwnMeanings.has(key)))) {
      left.insert(key);
    } else {
      options.emplace_back(key, std::vector{value}).original_tokens = {key, value};
    }
  }
  if (!left.empty())
    say(fmt::format("{}: left to other commands: {}", path.string(), fmt::join(left, ", ")));
  return options;
}

}  // namespace ropesearch::cli
