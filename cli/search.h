// What `search` and `demo` share.
#pragma once

#include "cli/job.h"
#include "search/stages/request.h"

namespace ropesearch::cli {

// Every option of a search but its model, data, target length and folder.
void add_search_options(po::options_description& options);

// Reads those options, the target length and the folder.
SearchRequest search_request(const Arguments& arguments);

// Runs it and prints the result.
ExitCode search(const Arguments& arguments, const SearchRequest& request, const Observer& observer);

}  // namespace ropesearch::cli
