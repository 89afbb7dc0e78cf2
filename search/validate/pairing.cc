#include "search/validate/pairing.h"

#include <fmt/format.h>

#include <boost/algorithm/string/trim.hpp>
#include <boost/math/distributions/binomial.hpp>
#include <map>
#include <nlohmann/json.hpp>

namespace ropesearch {
namespace {

// Of the sign test, on one side.
constexpr double kChance = 0.05;

// By task and prompt.
using Outputs = std::map<std::pair<std::string, std::string>, Json>;

Outputs read_outputs(const fs::path& path, const std::string& scaling) {
  Outputs outputs;
  read_json_lines(path, [&](const Json& line, const std::string&) {
    if (line.at("stage") == "matrix" && line.at("scaling") == scaling &&
        line.at("trouble").is_null())
      outputs[{line.at("task"), line.at("prompt")}] = line;
  });
  return outputs;
}

std::string text_of(const Json& line) {
  return boost::trim_copy(line.at("output").get<std::string>());
}

Json compare(const std::string& scaling, const Outputs& scored, const Outputs& served) {
  int64_t items = 0;
  int64_t same = 0;
  Json lost = Json::array();
  int64_t gained = 0;
  for (const auto& [key, ours] : scored) {
    const auto found = served.find(key);
    if (found == served.end()) continue;
    const Json& theirs = found->second;
    ++items;
    same += text_of(ours) == text_of(theirs) ? 1 : 0;
    gained += theirs.at("score") > ours.at("score") ? 1 : 0;
    if (theirs.at("score") < ours.at("score"))
      lost.push_back({{"task", key.first}, {"length", ours.at("length")}, {"prompt", key.second}});
  }
  const auto differing = static_cast<double>(std::ssize(lost) + gained);
  const bool loses = !lost.empty() && cdf(boost::math::binomial(differing, 0.5),
                                          static_cast<double>(gained)) < kChance;
  std::string words = "Nothing is lost";
  if (!lost.empty()) words = "The loss is within chance";
  if (loses) words = "The engine or the quantisation loses answers";
  words = items == 0
              ? fmt::format(
                    "The server's items are not those of {}; give both validations the same "
                    "data, tasks, lengths and seed.",
                    scaling)
              : fmt::format(
                    "{}: of {} items that {} also answered here, the server does worse on {} "
                    "and better on {}, and gives the same text for {}.",
                    words, items, scaling, lost.size(), gained, same);
  return {{"scaling", scaling}, {"items", items}, {"same_text", same}, {"lost", lost},
          {"gained", gained},   {"loses", loses}, {"in_words", words}};
}

}  // namespace

Json pair_outputs(const fs::path& scored, const fs::path& served,
                  const std::vector<std::string>& scalings) {
  Json pairs = Json::array();
  if (!fs::exists(scored) || !fs::exists(served)) return pairs;
  const Outputs theirs = read_outputs(served, "model");
  for (const std::string& scaling : scalings)
    pairs.push_back(compare(scaling, read_outputs(scored, scaling), theirs));
  return pairs;
}

}  // namespace ropesearch
