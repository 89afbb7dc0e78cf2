#include "search/export/model_folder.h"

#include <fmt/ranges.h>

#include "eval/io/words.h"
#include "search/export/copy.h"
#include "search/export/folded_weights.h"
#include "search/export/model_files.h"
#include "search/results/config.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

// Where they are stated, they cut a prompt or end a generation.
void set_lengths_beside_config(const fs::path& folder, int64_t length) {
  for (const auto& [name, keys] :
       {std::pair{"generation_config.json", Words{"max_length"}},
        std::pair{"tokenizer_config.json", Words{"model_max_length max_length max_len"}}}) {
    if (!fs::exists(folder / name)) continue;
    Json settings = read_json(folder / name);
    for (const auto& [key, value] : settings.items()) {
      if (keys.has(key) && value.is_number()) value = length;
    }
    write_atomically(folder / name, config_text(settings));
  }
  const fs::path path = folder / "tokenizer.json";
  if (!fs::exists(path)) return;
  nlohmann::json tokenizer = read_large_json(path);
  if (!tokenizer["truncation"].is_object()) return;
  tokenizer["truncation"]["max_length"] = length;
  write_atomically(path, tokenizer.dump());
}

}  // namespace

void write_model_folder(const Source& source, const Json& config, bool link, const fs::path& out,
                        const Notify& notify) {
  constexpr size_t kMostNamed = 12;
  const ModelFileList files = list_model_files(source.folder);
  fs::create_directory(out);
  std::optional<FoldedWeights> folded;
  if (!source.gains.empty()) folded.emplace(source);
  std::vector<fs::path> copied = files.others;
  int64_t folded_bytes = 0;
  for (const fs::path& name : files.weights) {
    fs::create_directories((out / name).parent_path());
    if (folded && folded->changes(name)) {
      folded_bytes += static_cast<int64_t>(fs::file_size(source.folder / name));
    } else if (link) {
      fs::create_symlink(fs::canonical(source.folder / name), out / name);
    } else {
      copied.push_back(name);
    }
  }
  copy_files(source.folder, copied, out, folded_bytes);
  if (folded) folded->write(out);
  set_lengths_beside_config(out, source.length);
  write_atomically(out / kConfigFile, config_text(config));
  if (files.weights.empty()) {
    notify(fmt::format(
        "Warning: {} has no weights that transformers loads, and so the export has none",
        source.folder.string()));
  }
  if (files.left_out.empty()) return;
  const size_t named = std::min(files.left_out.size(), kMostNamed);
  notify(fmt::format("Left out, as no part of the model that was scored: {}{}",
                     fmt::join(std::span(files.left_out).first(named), ", "),
                     named < files.left_out.size() ? " and others" : ""));
}

}  // namespace ropesearch
