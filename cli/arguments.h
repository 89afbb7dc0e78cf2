// How an option is declared, and how its value is read.
#pragma once

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/value_semantic.hpp>
#include <boost/program_options/variables_map.hpp>
#include <map>
#include <optional>

#include "eval/io/count.h"
#include "eval/io/files.h"

namespace ropesearch::cli {

namespace po = boost::program_options;

// Options are declared as text, and converted here so that every error names its flag.
class Arguments {
 public:
  Arguments(po::variables_map values, std::vector<std::string> command_line)
      : values_(std::move(values)), command_line_(std::move(command_line)) {}

  const std::vector<std::string>& command_line() const { return command_line_; }

  // What the user gave, as flags or in `--config`. A switch has no values.
  std::map<std::string, std::vector<std::string>> all_given() const;

  // Whether the user gave it, as a flag or in `--config`.
  bool given(const std::string& name) const;
  bool flag(const std::string& name) const;
  // These throw InputError if the option is absent and has no default.
  std::string text(const std::string& name) const;
  std::vector<std::string> texts(const std::string& name) const;
  std::vector<fs::path> paths(const std::string& name) const;
  // As parse_count.
  int64_t count(const std::string& name, int64_t least = 1, int64_t most = INT32_MAX) const;
  std::optional<int64_t> optional_count(const std::string& name, int64_t least = 1,
                                        int64_t most = INT32_MAX) const;
  // As parse_counts, over all its words.
  std::vector<int64_t> counts(const std::string& name, int64_t least = 1) const;
  // As parse_bytes.
  int64_t bytes(const std::string& name) const;
  // Finite, and at least zero.
  std::optional<double> optional_number(const std::string& name) const;
  // As parse_seconds.
  double seconds(const std::string& name) const;

 private:
  const po::variable_value& required(const std::string& name) const;

  po::variables_map values_;
  std::vector<std::string> command_line_;
};

// An option's value: `name` is its placeholder in the help.
po::typed_value<std::string>* value(const char* name, const char* otherwise = nullptr);

// A value with usual names, which the help lists and the shell completes. Their case and
// punctuation do not matter. Its reader checks it.
struct Choice : po::typed_value<std::string> {
  explicit Choice(std::vector<std::string_view> usual)
      : po::typed_value<std::string>(nullptr), names(std::move(usual)) {}
  std::vector<std::string_view> names;
};

// Adds an option that takes a Choice. `help` has a {} where the names go.
void add_choice(po::options_description& options, const char* option,
                const std::vector<std::string_view>& names, const char* otherwise = nullptr,
                const char* help = "{}");

}  // namespace ropesearch::cli
