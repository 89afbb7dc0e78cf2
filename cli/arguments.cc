#include "cli/arguments.h"

#include <fmt/ranges.h>

#include <charconv>
#include <cmath>

#include "kernels/error.h"

namespace ropesearch::cli {

bool Arguments::given(const std::string& name) const {
  return !values_[name].empty() && !values_[name].defaulted();
}

std::map<std::string, std::vector<std::string>> Arguments::all_given() const {
  std::map<std::string, std::vector<std::string>> all;
  for (const auto& [name, held] : values_) {
    if (!given(name)) continue;
    if (held.value().type() == typeid(bool)) {
      if (flag(name)) all[name] = {};
    } else {
      all[name] =
          held.value().type() == typeid(std::string) ? std::vector{text(name)} : texts(name);
    }
  }
  return all;
}

bool Arguments::flag(const std::string& name) const { return values_[name].as<bool>(); }

std::string Arguments::text(const std::string& name) const {
  return required(name).as<std::string>();
}

std::vector<std::string> Arguments::texts(const std::string& name) const {
  return required(name).as<std::vector<std::string>>();
}

std::vector<fs::path> Arguments::paths(const std::string& name) const {
  const std::vector<std::string> written = texts(name);
  return {written.begin(), written.end()};
}

int64_t Arguments::count(const std::string& name, int64_t least, int64_t most) const {
  return parse_count(name, text(name), least, most);
}

std::optional<int64_t> Arguments::optional_count(const std::string& name, int64_t least,
                                                 int64_t most) const {
  return given(name) ? std::optional(count(name, least, most)) : std::nullopt;
}

std::vector<int64_t> Arguments::counts(const std::string& name, int64_t least) const {
  return parse_counts(name, fmt::format("{}", fmt::join(texts(name), " ")), least, INT32_MAX);
}

int64_t Arguments::bytes(const std::string& name) const { return parse_bytes(name, text(name)); }

std::optional<double> Arguments::optional_number(const std::string& name) const {
  if (!given(name)) return std::nullopt;
  const std::string written = text(name);
  const char* end = written.data() + written.size();
  double number = -1;
  if (std::from_chars(written.data(), end, number).ptr != end || !std::isfinite(number) ||
      number < 0) {
    throw InputError("--{} {}: expected a number from 0 on, such as 2.5", name, written);
  }
  return number;
}

double Arguments::seconds(const std::string& name) const { return parse_seconds(name, text(name)); }

const po::variable_value& Arguments::required(const std::string& name) const {
  if (values_[name].empty()) throw InputError("--{} is required; see --help", name);
  return values_[name];
}

po::typed_value<std::string>* value(const char* name, const char* otherwise) {
  auto* semantic = po::value<std::string>()->value_name(name);
  return otherwise == nullptr ? semantic : semantic->default_value(otherwise);
}

void add_choice(po::options_description& options, const char* option,
                const std::vector<std::string_view>& names, const char* otherwise,
                const char* help) {
  auto* semantic = (new Choice(names))->value_name("NAME");
  if (otherwise != nullptr) semantic->default_value(otherwise);
  const std::string list =
      fmt::format("{} or {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
  options.add_options()(option, semantic, fmt::format(fmt::runtime(help), list).c_str());
}

}  // namespace ropesearch::cli
