// What a validation's counts mean for one scaling. The gates and the decision both come from here.
#pragma once

#include "search/validate/findings.h"
#include "search/validate/validate.h"

namespace ropesearch {

struct Assessment {
  // The longest tested length up to which a task keeps its score; and all of them. Empty where
  // nothing is measurable.
  std::map<std::string, int64_t> task_lengths;
  std::optional<int64_t> effective_length;
  double served_change = NAN;  // Of the loss on short text, in percent, under the factors served.
  Decision decision;
  std::vector<std::string> failures;  // Of the gates.
};

// `otherwise` is the outcome unless it is ready: what its search's verdict says, if it has one.
Assessment assess(const Subject& subject, const Validation& validation,
                  const ValidateRequest& request, Outcome otherwise = Outcome::not_ready);

}  // namespace ropesearch
