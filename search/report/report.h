// Every job's report.html, and the CSV tables of a search or a validation.
#pragma once

#include "eval/io/files.h"

namespace ropesearch {

// Each file's path and contents. A search's page also shows a validation in its folder's
// `validation/`.
std::vector<std::pair<fs::path, std::string>> report_files(const fs::path& folder,
                                                           const Json& settings,
                                                           const Json& summary);

// Writes the page again from what the folder holds, whether or not its job is running.
fs::path write_report(const fs::path& folder);

// One field of a CSV file. Text that a spreadsheet would run as a formula gets an apostrophe.
std::string csv_field(const Json& value);

}  // namespace ropesearch
