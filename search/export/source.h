// What is exported: a model, and a scaling as it was scored.
#pragma once

#include "eval/model/architecture.h"
#include "search/export/export.h"

namespace ropesearch {

struct Source {
  fs::path folder;
  Architecture model;
  Rotary rotary;
  int64_t length = 0;
  Scaling at_short;
  Scaling at_long;
  HeadGains gains;  // Those that are yet to be folded in. The two scalings have none.
  std::optional<fs::path> run;
  std::string winner;  // Its row in that run's verdict.
  bool is_searched_model = false;
  bool unfinished = false;
};

// Throws InputError for a model that is not the run's, or a scaling that no config can hold.
Source open_source(const ExportRequest& request, const Notify& notify);

}  // namespace ropesearch
