#include "eval/io/count.h"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <charconv>
#include <cmath>
#include <optional>

#include "eval/io/words.h"

namespace ropesearch {
namespace {

constexpr std::string_view kDigits = "0123456789";

// Its 64 bits of mantissa hold every seed.
using Number = long double;

struct Quantity {
  Number number = 0;
  bool has_point = false;
  std::string unit;  // In lower case.
};

std::string_view take(std::string_view& text, std::string_view characters) {
  const std::string_view taken = text.substr(0, text.find_first_not_of(characters));
  text.remove_prefix(taken.size());
  return taken;
}

// Takes a number and the letters after it from the front of `text`, which is in lower case.
std::optional<Quantity> take_quantity(std::string_view& text) {
  std::string digits(take(text, "0123456789._"));
  std::erase(digits, '_');
  Quantity quantity{.has_point = digits.find('.') != std::string::npos};
  const char* end = digits.data() + digits.size();
  const auto [rest, error] = std::from_chars(digits.data(), end, quantity.number);
  if (error != std::errc() || rest != end) return std::nullopt;
  take(text, " ");
  quantity.unit = take(text, "abcdefghijklmnopqrstuvwxyz");
  take(text, " ");
  return quantity;
}

std::string plain(const std::string& written) {
  return boost::to_lower_copy(boost::trim_copy(written));
}

// `endings` may follow the letter of the unit.
std::optional<Number> scaled(const std::string& written, Words endings) {
  const std::string whole = plain(written);
  std::string_view text = whole;
  const std::optional<Quantity> quantity = take_quantity(text);
  if (!quantity || !text.empty()) return std::nullopt;
  const std::string& unit = quantity->unit;
  // 1.000 is a thousand to some.
  if (unit.empty() || (unit == "b" && endings.has(unit)))
    return quantity->has_point ? std::nullopt : std::optional(quantity->number);
  const size_t power = std::string_view("kmgt").find(unit[0]);
  if (power == std::string_view::npos || (unit.size() > 1 && !endings.has(unit.substr(1))))
    return std::nullopt;
  return std::ldexp(quantity->number, 10 * static_cast<int>(power + 1));
}

bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of(kDigits) == std::string_view::npos;
}

// Whether "left,right" is more likely one number than two. 256,512 is two, and 262,144 is one.
bool groups_digits(const std::string& left, const std::string& right, int64_t least) {
  if (!is_digits(left) || left.size() > 3 || !is_digits(right) || right.size() != 3) return false;
  const int first = std::stoi(left);
  const int second = std::stoi(right);
  const bool both_round = first % 16 == 0 && second % 16 == 0;
  return first < least || right[0] == '0' || (!both_round && (1000 * first + second) % 1024 == 0);
}

// 3h30m, or 1 day 12 hours.
std::optional<double> seconds_with_units(std::string_view text) {
  struct Unit {
    Words names;
    double seconds;
  };
  constexpr std::array<Unit, 4> kUnits{{{{"s sec secs second seconds"}, 1},
                                        {{"m min mins minute minutes"}, 60},
                                        {{"h hr hrs hour hours"}, 3600},
                                        {{"d day days"}, 86400}}};
  double total = 0;
  for (bool first = true; first || !text.empty(); first = false) {
    const std::optional<Quantity> quantity = take_quantity(text);
    if (!quantity) return std::nullopt;
    const std::string name = first && text.empty() && quantity->unit.empty() ? "s" : quantity->unit;
    const auto* unit =
        std::ranges::find_if(kUnits, [&](const Unit& one) { return one.names.has(name); });
    if (unit == kUnits.end()) return std::nullopt;
    total += static_cast<double>(quantity->number) * unit->seconds;
  }
  return total;
}

// sbatch's M:S, H:M:S, D-H, D-H:M and D-H:M:S.
std::optional<double> seconds_of_slurm(const std::string& text) {
  constexpr std::array<double, 4> kSeconds{86400, 3600, 60, 1};
  constexpr size_t kMostDigits = 9;
  std::vector<std::string> parts;
  boost::split(parts, text, boost::is_any_of("-:"));
  const bool has_days = text[parts[0].size()] == '-';
  if (std::ranges::count(text, '-') != (has_days ? 1 : 0) || parts.size() > (has_days ? 4U : 3U))
    return std::nullopt;
  size_t place = has_days ? 0 : kSeconds.size() - parts.size();
  double total = 0;
  for (const std::string& part : parts) {
    if (!is_digits(part) || part.size() > kMostDigits) return std::nullopt;
    total += std::stoi(part) * kSeconds[place++];
  }
  return total;
}

const char* about_commas(const std::string& written) {
  return written.find(',') == std::string::npos ? "" : ", with no comma";
}

}  // namespace

int64_t parse_count(const std::string& name, const std::string& written, int64_t least,
                    int64_t most) {
  const std::optional<Number> number = scaled(written, {"i"});
  if (!number || *number != std::floor(*number) || *number < least || *number > most) {
    throw InputError("--{} {}: expected a whole number from {} to {}, such as 16 or 128k{}", name,
                     written, least, most, about_commas(written));
  }
  return static_cast<int64_t>(*number);
}

std::vector<int64_t> parse_counts(const std::string& name, const std::string& written,
                                  int64_t least, int64_t most) {
  std::vector<std::string> words;
  boost::split(words, written, boost::is_space());
  std::vector<int64_t> counts;
  for (const std::string& word : words) {
    std::vector<std::string> parts;
    boost::split(parts, word, boost::is_any_of(","));
    for (size_t i = 1; i < parts.size(); ++i) {
      if (!groups_digits(parts[i - 1], parts[i], least)) continue;
      throw InputError(
          "--{0} {1}: a comma separates two numbers, and the one in {2},{3} seems to lie within "
          "one; leave it out, or write \"{2}, {3}\" for two",
          name, written, parts[i - 1], parts[i]);
    }
    for (const std::string& part : parts) {
      if (!part.empty()) counts.push_back(parse_count(name, part, least, most));
    }
  }
  if (counts.empty()) throw InputError("--{} is empty; expected a list such as 8k,32k", name);
  return counts;
}

int64_t parse_bytes(const std::string& name, const std::string& written) {
  const std::optional<Number> number = scaled(written, {"b i ib"});
  if (!number || *number < 1 || *number > INT64_MAX) {
    throw InputError("--{} {}: expected a size such as 512M, 40G or 1.5GiB{}", name, written,
                     about_commas(written));
  }
  return static_cast<int64_t>(*number);
}

double parse_seconds(const std::string& name, const std::string& written) {
  const std::string text = plain(written);
  if (Words{"unlimited infinite inf"}.has(text)) return INFINITY;
  const std::optional<double> seconds = text.find_first_of("-:") == std::string::npos
                                            ? seconds_with_units(text)
                                            : seconds_of_slurm(text);
  if (!seconds) {
    throw InputError("--{} {}: expected a time such as 90s, 45m, 3h30m, 1:30:00 or 2-12:00:00",
                     name, written);
  }
  return *seconds;
}

}  // namespace ropesearch
