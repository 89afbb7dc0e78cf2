// What the user asks of any resumable job.
#pragma once

#include <map>

#include "eval/data/corpus.h"
#include "eval/pass/workers.h"

namespace ropesearch {

// Values by the name of their flag. A switch has none.
using Options = std::map<std::string, std::vector<std::string>>;

struct RunRequest {
  fs::path model_folder;
  CorpusSource data;
  std::optional<int64_t> max_data_tokens;
  fs::path out;
  WorkerRequest workers;
  std::optional<bool> use_template;       // The model's, for chats, if the user has decided.
  std::optional<double> pass_timeout;     // Seconds, after which a worker counts as hung.
  std::vector<std::string> command_line;  // For the report,
  Options options;                        // and for the commands that it advises.
};

}  // namespace ropesearch
