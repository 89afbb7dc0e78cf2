// What each name given to `compare` stands for: some weights, and a scaling of them.
#pragma once

#include <deque>

#include "search/compare/compare.h"
#include "search/run/named_scaling.h"

namespace ropesearch {

struct LoadedModel {
  fs::path folder;
  Model model;
  std::string fingerprint;
};

struct Contender {
  std::string name;
  size_t model = 0;  // Among the models.
  NamedSpec spec;
  bool is_model_folder = false;
};

struct Lineup {
  std::deque<LoadedModel> models;     // No two have the same weights.
  std::vector<Contender> contenders;  // In the order given.
  int64_t window = 0;                 // The first model's, before it was extended.
  int64_t length = 0;
};

// Throws InputError.
Lineup line_up(const CompareRequest& request, const Notify& notify);

}  // namespace ropesearch
