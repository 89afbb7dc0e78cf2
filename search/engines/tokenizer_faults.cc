#include "search/engines/tokenizer_faults.h"

#include <nlohmann/json.hpp>
#include <set>

#include "kernels/error.h"

namespace ropesearch {
namespace {

using BigJson = nlohmann::json;

BigJson read_if_there(const fs::path& path) {
  return fs::exists(path) ? read_large_json(path) : BigJson::object();
}

// The markers of the form <|name|> that a template writes out whole.
std::set<std::string> markers_in(const std::string& text) {
  std::set<std::string> markers;
  for (size_t at = 0; (at = text.find("<|", at)) != std::string::npos; at += 2) {
    const size_t end = text.find_first_of("|'\"{ \n", at + 2);
    if (end != std::string::npos && text.compare(end, 2, "|>") == 0) {
      markers.insert(text.substr(at, end + 2 - at));
    }
  }
  return markers;
}

void check_files(const fs::path& folder, int64_t vocabulary, int64_t length, Findings& findings) {
  BigJson settings = read_if_there(folder / "tokenizer_config.json");
  if (const BigJson& most = settings["model_max_length"]; most.is_number() && most < length) {
    findings.warnings.push_back(
        fmt::format("tokenizer_config.json has model_max_length {}, so truncation cuts prompts "
                    "short of the model's {}",
                    most.dump(), length));
  }
  BigJson tokenizer = read_if_there(folder / "tokenizer.json");
  if (tokenizer.empty()) return;
  if (!tokenizer["truncation"].is_null()) {
    findings.warnings.emplace_back("tokenizer.json stores a truncation, which some loaders apply");
  }
  std::set<std::string> tokens;
  int64_t largest = -1;
  for (const auto& [token, id] : tokenizer["model"]["vocab"].items()) {
    tokens.insert(id.is_array() ? id.at(0).get<std::string>() : token);
    largest = std::max(largest, id.is_array() ? largest + 1 : id.get<int64_t>());
  }
  for (const BigJson& added : tokenizer["added_tokens"]) {
    tokens.insert(added.at("content").get<std::string>());
    largest = std::max(largest, added.at("id").get<int64_t>());
  }
  if (largest >= vocabulary) {
    findings.faults.push_back(fmt::format(
        "tokenizer.json has ids up to {}, but the model's vocabulary is {}", largest, vocabulary));
  }
  const fs::path own_file = folder / "chat_template.jinja";
  const BigJson& inside = settings["chat_template"];
  const std::string chat = fs::exists(own_file) ? read_text(own_file) : inside.dump();
  for (const std::string& marker : markers_in(chat)) {
    if (tokens.contains(marker)) continue;
    // A few models were tuned on such markers as plain text.
    findings.warnings.push_back(fmt::format(
        "the chat template writes {}, which is no token of this tokenizer; is it another model's?",
        marker));
  }
}

}  // namespace

void find_tokenizer_faults(const fs::path& folder, int64_t vocabulary, int64_t length,
                           Findings& findings) {
  try {
    check_files(folder, vocabulary, length, findings);
  } catch (const InputError& error) {
    findings.faults.emplace_back(error.what());
  } catch (const BigJson::exception& error) {
    findings.faults.push_back(fmt::format("tokenizer.json is malformed: {}", error.what()));
  }
}

}  // namespace ropesearch
