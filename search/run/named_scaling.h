// `--scaling`, where it may name a run's result.
#pragma once

#include "eval/model/gains_file.h"

namespace ropesearch {

inline constexpr const char* kUnfinishedWarning =
    "the search is unfinished; this is its best so far, with no verdict";

// The run that `path` is, or that it is a result file of.
std::optional<fs::path> run_holding(const fs::path& path);

bool is_finished(const fs::path& run);

// Throws InputError unless the run has a result, and the model in `folder` is the searched one or
// could have been tuned from it.
void check_run_suits(const fs::path& run, const fs::path& folder);

struct NamedSpec : ScalingSpec {
  std::optional<fs::path> file;  // The one that holds it.
  std::optional<fs::path> run;
  bool unfinished = false;
  std::string file_hash;  // As it was when it was read.
};

// As parse_spec, for the model in `folder`.
NamedSpec read_scaling(const std::string& spec, const ModelConfig& config, const fs::path& folder,
                       const Notify& notify);

std::string hash_file(const fs::path& path);

}  // namespace ropesearch
