// Where a search's outputs go. A finished result gets a folder of its own and never changes; the
// run folder shows the newest, or the best so far while there is none.
#pragma once

#include "search/results/result.h"
#include "search/stages/request.h"

namespace ropesearch {

// The arguments must outlive it.
class OutputWriter {
 public:
  // `evaluations` and `holdout_samples` are what the request's limits come to.
  OutputWriter(const SearchRequest& request, const Extension& extension, int64_t evaluations,
               int64_t holdout_samples);

  // The candidates of the result that these limits have led to before, if they have.
  std::optional<int64_t> earlier_evaluations() const;

  // Returns the folder that holds it. A finished result that the run has already is not written.
  fs::path write(const Result& result) const;

 private:
  using Files = std::vector<std::pair<fs::path, std::string>>;

  Json settings_for(const fs::path& folder, const Result& result) const;
  Files files_for(const fs::path& folder, const Result& result) const;
  fs::path write_finished(const Result& result) const;
  void show_newest() const;

  const SearchRequest& request_;
  const Extension& extension_;
  int64_t evaluations_;
  int64_t holdout_samples_;
  std::string model_config_;
};

}  // namespace ropesearch
