#include "eval/hub/hub.h"

#include <nlohmann/json.hpp>
#include <set>

#include "eval/hub/environment.h"
#include "eval/hub/repository.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr const char* kWeights = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";

constexpr auto kAskAgain = hub::Repository::Absence::asked_again;

// "name" or "owner/name". The cache spells the slash "--", so the hub forbids that in a name.
bool is_hub_name(std::string_view name) {
  const size_t slash = name.find('/');
  return hub::is_plain_name(name.substr(0, slash)) &&
         (slash == std::string_view::npos || hub::is_plain_name(name.substr(slash + 1))) &&
         name.find("--") == std::string_view::npos;
}

std::set<std::string> shards_in(const fs::path& index_file) {
  const std::string text = read_text(index_file);
  check_json(text, index_file.string());
  auto index = nlohmann::json::parse(text);  // Json is slow on an object with many keys.
  if (!index.contains("weight_map") || !index["weight_map"].is_object()) {
    throw InputError("{}: found no \"weight_map\"; expected each tensor's shard there",
                     index_file.string());
  }
  std::set<std::string> shards;
  for (const auto& shard : index["weight_map"]) {
    const std::string name = shard.is_string() ? shard.get<std::string>() : "";
    if (!hub::is_plain_path(name) || !name.ends_with(".safetensors")) {
      throw InputError(
          "{}: found the shard {:.100}; expected the name of a .safetensors file in "
          "the model's folder. Do not trust this model",
          index_file.string(), shard.dump(-1, ' ', true));
    }
    shards.insert(name);
  }
  return shards;
}

// Another program may have cached the weights without it. A template in the tokenizer's config
// shows that there is none, and so spares the question.
void fetch_template(hub::Repository& repository) {
  const fs::path config = repository.snapshot() / "tokenizer_config.json";
  if (hub::is_offline() ||
      (fs::exists(config) && read_bytes(config).find("\"chat_template\"") != std::string::npos))
    return;
  repository.fetch_if_reachable("chat_template.jinja");
}

void download_missing(hub::Repository& repository, const std::string& name, ModelFiles files) {
  const auto require = [&](const std::string& file) {
    if (!repository.fetch(file, kAskAgain)) {
      throw InputError(
          "--model {}: the model has no {}; expected config.json, tokenizer.json and "
          "safetensors weights. Use a copy that transformers saved with save_pretrained",
          name, file);
    }
  };
  if (files != ModelFiles::tokenizer) require("config.json");
  if (files == ModelFiles::config) return;
  require("tokenizer.json");
  if (!hub::is_offline()) repository.fetch("tokenizer_config.json");
  fetch_template(repository);
  if (files == ModelFiles::tokenizer) return;
  // An export carries these, but their absence is no reason to need the network.
  const bool cached = repository.has_cached(kWeights) || repository.has_cached(kIndex);
  for (const char* file :
       {"generation_config.json", "special_tokens_map.json", "tokenizer.model",
        "hf_quant_config.json", "quantize_config.json", "README.md", "LICENSE"}) {
    if (!cached && !hub::is_offline()) repository.fetch(file);
  }
  if (files == ModelFiles::without_weights) return;

  if (!repository.has_cached(kIndex) &&
      (repository.fetch(kWeights) || !repository.fetch(kIndex, kAskAgain))) {
    return require(kWeights);
  }
  for (const std::string& shard : shards_in(repository.snapshot() / kIndex)) require(shard);
}

}  // namespace

fs::path resolve_model(const std::string& folder_or_name, ModelFiles files,
                       const HubObserver& observer, const std::optional<std::string>& revision) {
  std::error_code error;
  const fs::file_status status = fs::status(folder_or_name, error);
  if (fs::is_directory(status) && revision)
    throw InputError("--revision is for a hub name, and {} is a folder", folder_or_name);
  if (fs::is_directory(status)) return folder_or_name;
  if (revision && !hub::is_plain_path(*revision))
    throw InputError("--revision {}: expected a branch, a tag or a commit", *revision);
  if (fs::exists(status)) {
    throw InputError("--model {}: found a file; expected the folder that holds config.json",
                     folder_or_name);
  }
  if (!is_hub_name(folder_or_name)) {
    throw InputError(
        "--model {}: {}; expected a model's folder, or a hub name such as "
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        folder_or_name, error.message());
  }
  try {
    hub::Repository repository(folder_or_name, revision.value_or("main"), observer);
    download_missing(repository, folder_or_name, files);
    return repository.snapshot();
  } catch (const std::system_error& failure) {
    throw InputError(
        "--model {}: cannot use the cache: {}. Set HF_HOME to a folder that you can write",
        folder_or_name, failure.what());
  }
}

}  // namespace ropesearch
