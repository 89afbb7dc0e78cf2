#include "search/results/original.h"

#include <nlohmann/json.hpp>

#include "eval/model/architecture.h"
#include "eval/model/fingerprint.h"
#include "kernels/error.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

constexpr int64_t kRecordVersion = 1;

Json& text_config_of(Json& whole) {
  return whole.value("text_config", Json()).is_object() ? whole["text_config"] : whole;
}

Json rotary_keys_of(const fs::path& folder) {
  Json whole = read_json(folder / kConfigFile);
  Json keys = Json::object();
  for (const auto& [key, value] : text_config_of(whole).items()) {
    if (std::ranges::count(rope_keys(), key) > 0) keys[key] = value;
  }
  return keys;
}

void multiply(Json& record, const char* key, std::vector<float> gains) {
  if (gains.empty()) return;
  for (size_t i = 0; i < std::min(gains.size(), record[key].size()); ++i)
    gains[i] *= record[key][i].get<float>();
  record[key] = gains;
}

}  // namespace

std::string fingerprint_in(const fs::path& folder) try {
  return fingerprint(load_model(folder));
} catch (const InputError&) {
  return "";
}

std::optional<Original> read_original(const fs::path& folder) {
  const fs::path path = folder / kOriginalFile;
  if (!fs::exists(path)) return std::nullopt;
  const Json json = read_json(path);
  const Fields record(json, path.string());
  if (record.count("format_version") > kRecordVersion)
    throw InputError("{} is of a later ropesearch; upgrade it", path.string());
  Json whole = read_json(folder / kConfigFile);
  Json& config = text_config_of(whole);
  for (const std::string_view key : rope_keys()) config.erase(std::string(key));
  for (const std::string& key : record.object("config").keys()) config[key] = json["config"][key];
  const Architecture model = parse_architecture(whole, path.string());
  const Fields exported = record.object("exported");
  Original original{.rope = model.rope(),
                    .fingerprint = exported.text("model_fingerprint"),
                    .length = exported.count("length"),
                    .at_long = {exported.positives("factors"), 0,
                                static_cast<float>(exported.positive("attention_factor")),
                                static_cast<float>(exported.positive("softmax_factor"))}};
  original.rope.set_original_length(record.count("original_length", {}, 2));
  if (record.has("query_gains"))
    original.gains = {record.positives("query_gains"), record.positives("output_gains")};
  return original;
}

void write_original(const fs::path& source, int64_t original_length, const Scaling& at_long,
                    int64_t length, const fs::path& out) {
  Json record = {{"format_version", kRecordVersion},
                 {"config", rotary_keys_of(source)},
                 {"original_length", original_length}};
  if (const auto first = read_original(source);
      first && first->fingerprint == fingerprint_in(source)) {
    record = read_json(source / kOriginalFile);
  }
  multiply(record, "query_gains", at_long.gains.query);
  multiply(record, "output_gains", at_long.gains.output);
  record["exported"] = {{"length", length},
                        {"factors", at_long.factors},
                        {"attention_factor", at_long.attention_factor},
                        {"softmax_factor", at_long.softmax_factor},
                        {"model_fingerprint", fingerprint_in(out)}};
  write_json(out / kOriginalFile, record);
}

}  // namespace ropesearch
