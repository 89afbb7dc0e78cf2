#include "search/export/model_files.h"

#include <boost/algorithm/string/case_conv.hpp>
#include <nlohmann/json.hpp>
#include <set>

#include "eval/io/words.h"
#include "kernels/error.h"
#include "search/results/original.h"

namespace ropesearch {
namespace {

constexpr Words kCompanions{
    "generation_config.json tokenizer.json tokenizer_config.json special_tokens_map.json "
    "added_tokens.json vocab.json vocab.txt merges.txt tekken.json chat_template.jinja "
    "chat_template.json additional_chat_templates preprocessor_config.json processor_config.json "
    "video_preprocessor_config.json hf_quant_config.json quantize_config.json quant_config.json "
    "modules.json config_sentence_transformers.json 1_pooling 2_dense 2_normalize"};
constexpr Words kTerms{"license licence notice use_policy"};

bool has_code(const fs::path& folder) {
  return std::ranges::any_of(std::array{"config.json", "tokenizer_config.json"}, [&](auto name) {
    return fs::exists(folder / name) && read_large_json(folder / name).contains("auto_map");
  });
}

bool is_companion(const fs::path& name, bool with_code) {
  const fs::path lower = boost::to_lower_copy(name.string());
  const std::string stem = lower.stem();
  return kCompanions.has(lower.string()) || kTerms.has(stem.substr(0, stem.find('-'))) ||
         Words{".model .tiktoken"}.has(lower.extension().string()) ||
         stem.starts_with("tokenizer.model") || stem == "tokenizer" ||
         (with_code && lower.extension() == ".py");
}

std::set<fs::path> shards_in(const fs::path& index) {
  std::set<fs::path> shards;
  const nlohmann::json map = read_large_json(index)["weight_map"];
  for (const nlohmann::json& entry : map) {
    const fs::path shard =
        fs::path(entry.is_string() ? entry.get<std::string>() : "").lexically_normal();
    if (!shards.insert(shard).second) continue;
    if (shard.empty() || shard.is_absolute() || *shard.begin() == "..") {
      throw InputError("{}: the shard {} lies outside the folder; move it beside the index",
                       index.string(), entry.dump());
    }
    if (!fs::is_regular_file(index.parent_path() / shard))
      throw InputError("{}: its shard {} is missing; download it", index.string(), shard.string());
  }
  return shards;
}

// In transformers' order.
void find_weights(const fs::path& folder, ModelFileList& files) {
  for (const std::string name : {"model.safetensors", "pytorch_model.bin"}) {
    if (fs::exists(folder / name)) {
      files.weights = {name};
      return;
    }
    if (const fs::path index = name + ".index.json"; fs::exists(folder / index)) {
      std::ranges::copy(shards_in(folder / index), std::back_inserter(files.weights));
      files.others.push_back(index);
      return;
    }
    if (fs::is_symlink(folder / name))
      throw InputError("{} is a dead link; download it again", (folder / name).string());
  }
}

}  // namespace

ModelFileList list_model_files(const fs::path& folder) {
  ModelFileList files;
  find_weights(folder, files);
  std::set<fs::path> taken = {"config.json", "README.md", kOriginalFile};
  for (const auto* list : {&files.weights, &files.others}) {
    for (const fs::path& path : *list) taken.insert(*path.begin());
  }
  const bool with_code = has_code(folder);
  for (const fs::path& path : std::set<fs::path>(fs::directory_iterator(folder), {})) {
    const fs::path name = path.filename();
    if (taken.contains(name) || name.string().starts_with('.')) continue;
    if (!is_companion(name, with_code)) {
      files.left_out.push_back(name);
    } else if (!fs::exists(path)) {
      throw InputError("{} is a dead link; download it again", path.string());
    } else if (!fs::is_directory(path)) {
      files.others.push_back(name);
    } else {
      for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path)) {
        if (entry.is_regular_file())
          files.others.push_back(entry.path().lexically_relative(folder));
      }
    }
  }
  return files;
}

}  // namespace ropesearch
