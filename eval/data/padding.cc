#include "eval/data/padding.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <nlohmann/json.hpp>

#include "kernels/error.h"

namespace ropesearch {

bool is_padding(const Json& entry) { return entry.is_boolean() ? !entry.get<bool>() : entry == 0; }

std::optional<Json> without_padding(const Json& row, const std::string& key,
                                    const std::string& source) {
  // Such as chosen_attention_mask beside chosen_input_ids.
  const std::string name = key.ends_with("input_ids")
                               ? boost::replace_last_copy(key, "input_ids", "attention_mask")
                               : "attention_mask";
  if (!row.contains(name) || row[name].is_null() || !row.contains(key) || !row[key].is_array())
    return std::nullopt;
  const Json& mask = row[name];
  // Packed rows number their documents there.
  const auto is_entry = [](const Json& one) {
    return one.is_boolean() || (one.is_number() && one >= 0);
  };
  if (!mask.is_array() || mask.size() != row[key].size() || !std::ranges::all_of(mask, is_entry)) {
    throw InputError(R"({}: expected "{}" to be a list with a 0 or a 1 for each of the {} "{}")",
                     source, name, row[key].size(), key);
  }
  if (std::ranges::none_of(mask, is_padding)) return std::nullopt;

  Json result = row;
  for (const std::string& list : {key, std::string("labels")}) {
    if (!row.contains(list) || !row[list].is_array() || row[list].size() != mask.size()) continue;
    const Json& padded = row[list];
    Json& kept = result[list] = Json::array();
    for (size_t i = 0; i < mask.size(); ++i) {
      if (!is_padding(mask[i])) kept.push_back(padded[i]);
    }
  }
  return result;
}

}  // namespace ropesearch
