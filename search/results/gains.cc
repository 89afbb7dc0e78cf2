#include "search/results/gains.h"

#include <nlohmann/json.hpp>

#include "search/results/config.h"

namespace ropesearch {

std::string gains_image(const Scaling& at_short, const Scaling& at_long, int64_t layers,
                        const Rotary& rotary, int64_t target_length,
                        std::string_view model_fingerprint) {
  // The format's metadata holds only strings.
  Json metadata = {{"rope_scaling",
                    longrope_dict(at_short, at_long, rotary.original_length, target_length).dump()},
                   {"rope_theta", Json(rotary.base).dump()}};
  if (!model_fingerprint.empty()) metadata["model_fingerprint"] = model_fingerprint;
  Json header = {{"__metadata__", metadata}};
  std::string data;
  const auto add = [&](const char* name, const std::vector<float>& gains) {
    const size_t begin = data.size();
    data.append(reinterpret_cast<const char*>(gains.data()), gains.size() * sizeof(float));
    header[name] = {{"dtype", "F32"},
                    {"shape", {layers, std::ssize(gains) / layers}},
                    {"data_offsets", {begin, data.size()}}};
  };
  add("query_gains", at_long.gains.query);
  add("output_gains", at_long.gains.output);
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');  // So that the tensors are aligned.
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + data;
}

}  // namespace ropesearch
