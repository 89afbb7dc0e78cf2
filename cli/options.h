// The options that several subcommands share.
#pragma once

#include "cli/arguments.h"
#include "eval/data/corpus.h"
#include "eval/hub/hub.h"
#include "eval/pass/workers.h"
#include "search/run/request.h"

namespace ropesearch::cli {

// Writes `json` under --json, and else `text`.
void print_result(const Arguments& arguments, const Json& json, const std::string& text);

// --model and --original-length.
void add_model_options(po::options_description& options);
fs::path model_folder(const Arguments& arguments, ModelFiles files = ModelFiles::all);
// The same for a run, which records a hub model's commit and resumes on it. Its chat logs go
// through that model's template.
void find_job_model(const Arguments& arguments, RunRequest& request,
                    ModelFiles files = ModelFiles::all);
// Of --baseline, if it is given.
std::optional<fs::path> baseline_folder(const Arguments& arguments, ModelFiles files);
Model open_model(const Arguments& arguments, const fs::path& folder);

// --device, --dtype, --attention and --max-memory.
void add_device_options(po::options_description& options);
WorkerRequest worker_request(const Arguments& arguments);

// --data, --text-field, --source-tree and --pack. The source is given no model.
void add_data_options(po::options_description& options);
CorpusSource corpus_source(const Arguments& arguments);

// --needle and --needles. The count is checked against the wording.
void add_needle_options(po::options_description& options);
std::optional<std::string> needle_wording(const Arguments& arguments);
std::optional<int64_t> needle_count(const Arguments& arguments);

}  // namespace ropesearch::cli
