// What the resumable commands share: ranks, stopping, and progress.
#pragma once

#include "cli/commands.h"
#include "eval/tasks/needle.h"
#include "search/run/observer.h"
#include "search/run/request.h"

namespace ropesearch::cli {

// --time-limit, --pass-timeout, --no-mpi, and the options of needles, chats and devices.
void add_job_options(po::options_description& options);

// Reads those and --out. The model and the data are the caller's.
RunRequest run_request(const Arguments& arguments);
Chat chat_of(const Arguments& arguments);

// Calls `lead` on rank 0, or in the only process. Other ranks score for it.
ExitCode run_job(const Arguments& arguments, const std::function<ExitCode(const Observer&)>& lead);

// Ends every rank, if there are several. For a command that has failed.
void abort_ranks(ExitCode code);

}  // namespace ropesearch::cli
