#include "search/report/next_step.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <nlohmann/json.hpp>

#include "search/run/folder.h"
#include "search/run/piped_data.h"

namespace ropesearch {
namespace {

std::string quoted(const std::string& word) {
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_./:=,+-").find(static_cast<char>(letter)) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return word;
  return "'" + boost::replace_all_copy(word, "'", "'\\''") + "'";
}

// A run of format 1 records no options, but is tied to some.
Options options_in(const Json& settings) {
  if (settings.contains("options")) return settings["options"];
  Options options;
  for (const std::string key : {"algorithm", "objective", "samples", "seed", "original_length",
                                "needle", "chat_prefix", "chat_suffix"}) {
    const Json value = settings.value(key, Json());
    if (value.is_null() || value == Json("")) continue;
    options[boost::replace_all_copy(key, "_", "-")] = {value.is_string() ? value.get<std::string>()
                                                                         : value.dump()};
  }
  if (settings.value("pack", false)) options["pack"] = {};
  const auto words = settings.value("command_line", std::vector<std::string>{});
  for (const std::string name : {"engine", "text-field", "device", "init"}) {
    const auto flag = std::ranges::find(words, "--" + name);
    if (words.end() - flag > 1) options[name] = {flag[1]};
  }
  return options;
}

}  // namespace

Json describe(const NextStep& next) { return {{"advice", next.advice}, {"command", next.command}}; }

NextStep read_next_step(const Json& json) { return {json.at("advice"), json.at("command")}; }

std::string shell_line(const std::vector<std::string>& command) {
  std::vector<std::string> words(command.size());
  std::ranges::transform(command, words.begin(), quoted);
  return fmt::format("{}", fmt::join(words, " "));
}

std::vector<std::string> command_of(const std::string& name, const Options& options,
                                    const std::string& positional) {
  std::vector<std::string> words = {"ropesearch", name};
  if (!positional.empty()) words.push_back(positional);
  std::vector<std::pair<std::string, std::vector<std::string>>> ordered(options.begin(),
                                                                        options.end());
  std::ranges::stable_sort(ordered, {}, [](const auto& option) {
    return option.first == "model" ? 0 : option.first == "data" ? 1 : option.first == "out" ? 3 : 2;
  });
  for (const auto& [flag, values] : ordered) {
    const auto looks_like_flag = [](const std::string& value) { return value.starts_with('-'); };
    if (std::ranges::any_of(values, looks_like_flag)) {
      for (const std::string& value : values) words.push_back(fmt::format("--{}={}", flag, value));
    } else {
      words.push_back("--" + flag);
      words.insert(words.end(), values.begin(), values.end());
    }
  }
  return words;
}

Options only(const Options& options, Words names) {
  Options kept = options;
  std::erase_if(kept, [&](const auto& option) { return !names.has(option.first); });
  return kept;
}

Options shared_options(const Options& options) {
  return only(
      options,
      {"model revision original-length data text-field source-tree pack max-data-tokens engine "
       "max-short-loss needle chat no-chat chat-prefix chat-suffix seed device dtype attention "
       "max-memory threads no-mpi"});
}

Options search_options(const fs::path& folder, const Json& settings) {
  const fs::path run = (folder / settings.value("run", "")).lexically_normal();
  const Json progress = fs::exists(run / kProgressFile) ? read_json(run / kProgressFile) : Json();
  Options options = options_in(progress.contains("options") ? progress : settings);
  // The demo names none of these.
  options.emplace(
      "model",
      std::vector{(folder / settings.value("model_folder", "")).lexically_normal().string()});
  options.emplace("data", settings.value("data", std::vector<std::string>{}));
  if (fs::exists(run / kPipedFile)) options["data"] = {(run / kPipedFile).string()};
  options["target-length"] = {settings.at("target_length").dump()};
  options["out"] = {run.string()};
  return options;
}

std::string unused_path(const std::string& name, const std::string& extension) {
  std::string path = name + extension;
  for (int number = 2; fs::exists(path); ++number)
    path = fmt::format("{}-{}{}", name, number, extension);
  return path;
}

}  // namespace ropesearch
