#include "search/run/result_folder.h"

#include <charconv>
#include <map>
#include <nlohmann/json.hpp>

#include "eval/io/fields.h"
#include "eval/io/staged.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

std::map<int, fs::path> by_number(const fs::path& run) {
  std::map<int, fs::path> folders;
  if (!fs::is_directory(run / kResultsFolder)) return folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(run / kResultsFolder)) {
    const std::string name = entry.path().filename();
    int number = 0;
    std::from_chars(name.data(), name.data() + name.size(), number);
    if (number > 0 && name == std::to_string(number)) folders[number] = entry.path();
  }
  return folders;
}

}  // namespace

std::vector<fs::path> finished_results(const fs::path& run) {
  std::vector<fs::path> folders;
  for (const auto& [number, folder] : by_number(run)) {
    if (fs::exists(folder / kSettingsFile)) folders.push_back(folder);
  }
  return folders;
}

fs::path next_result(const fs::path& run) {
  const std::map<int, fs::path> folders = by_number(run);
  const int64_t last = folders.empty() ? 0 : folders.rbegin()->first;
  return run / kResultsFolder / std::to_string(last + 1);
}

Json settings_within(const fs::path& run, const fs::path& folder) {
  Json settings = read_settings(run);
  fs::path up;
  for ([[maybe_unused]] const fs::path& level : folder.lexically_relative(run)) up /= "..";
  settings["run"] = up.string();
  // An absolute path stays as it is.
  settings["model_folder"] = (up / settings.value("model_folder", "")).string();
  return settings;
}

fs::path run_of(const fs::path& folder) {
  const Json json = read_settings(folder);
  const Fields settings(json, (folder / kSettingsFile).string());
  return settings.has("run") ? folder / settings.text("run") : folder;
}

void write_folder(const fs::path& folder,
                  const std::vector<std::pair<fs::path, std::string>>& files) {
  const Staged staged(folder);
  fs::remove_all(staged.path());
  fs::create_directories(staged.path());
  for (const auto& [path, bytes] : files) write_atomically(staged.path() / path.filename(), bytes);
  staged.publish();
}

}  // namespace ropesearch
