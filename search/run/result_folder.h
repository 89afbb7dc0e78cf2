// The folders inside a run that keep its results. Each has a settings.json of its own, and so can
// be named wherever a run can.
#pragma once

#include "eval/io/files.h"

namespace ropesearch {

// RUN/results/1 and on, the newest last.
std::vector<fs::path> finished_results(const fs::path& run);
fs::path next_result(const fs::path& run);

// The settings of `run`, with their paths as seen from `folder` inside it.
Json settings_within(const fs::path& run, const fs::path& folder);

// The run that keeps `folder`, or else `folder` itself. Throws InputError if it is neither.
fs::path run_of(const fs::path& folder);

// Makes a new folder with all of these files, or with a kill, nothing. Only their names count.
void write_folder(const fs::path& folder,
                  const std::vector<std::pair<fs::path, std::string>>& files);

}  // namespace ropesearch
