// What the user asks of any resumable job.
#pragma once

#include "eval/pass/workers.h"
#include "eval/text/corpus.h"

namespace ropesearch {

struct RunRequest {
  fs::path model_folder;
  CorpusSource data;
  std::optional<int64_t> max_data_tokens;
  fs::path out;
  WorkerRequest workers;
  std::optional<double> pass_timeout;     // Seconds, after which a worker counts as hung.
  std::vector<std::string> command_line;  // For the report.
};

}  // namespace ropesearch
