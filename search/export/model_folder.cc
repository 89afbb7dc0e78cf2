#include "search/export/model_folder.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <set>

#include "eval/model/gains_file.h"
#include "search/engines/faults.h"
#include "search/export/folded_weights.h"
#include "search/results/config.h"
#include "search/results/original.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

// Reads the new config back as the engine will.
void verify(const ExportRequest& request, const Source& source, const Json& config,
            const Notify& notify) {
  const auto [reading, findings] =
      diagnose(*request.engine, parse_architecture(config, "the exported config"));
  if (!findings.faults.empty()) refuse(request, source, findings.faults.front());
  if (!equivalent(reading->at_long, source.at_long))
    refuse(request, source, "its factors would differ");
  for (const std::string& warning : findings.warnings) notify("Warning: " + warning);
  if (!equivalent(reading->at_short, source.at_short)) {
    notify("Short inputs will run under the long factors; the run's short_loss gives the cost");
  }
}

Json dict_in(Form form, const ExportRequest& request, const Source& source) {
  if (form == Form::yarn)
    return yarn_dict(as_yarn(request, source), source.model.rope_settings.latent);
  if (form == Form::fixed)
    return longrope_dict(source.at_long, source.at_long, source.length, source.length);
  return longrope_dict(source.at_short, source.at_long, source.rotary.original_length,
                       source.length);
}

}  // namespace

Json exported_config(const ExportRequest& request, const Source& source, Form form,
                     const Notify& notify) {
  const Json dict = dict_in(form, request, source);
  Json config =
      with_scaling(read_json(source.folder / kConfigFile), dict, source.rotary.base, source.length);
  if (request.engine->support(source.model.model_type).bare_longrope) {
    Json& bare = config["rope_scaling"] = Json::object();
    for (const char* key : {"type", "short_factor", "long_factor"}) bare[key] = dict[key];
  }
  if (!source.gains.empty()) {
    config[kFoldedGainsKey] = folded_gains(source.folder);
    config[kFoldedGainsKey].push_back(gains_checksum(source.gains));
  }
  verify(request, source, config, notify);
  return config;
}

void write_model_folder(const Source& source, const Json& config, const fs::path& out,
                        const Notify& notify) {
  constexpr uintmax_t kLargestCopy = 1 << 20;
  fs::create_directory(out);
  const bool folds = !source.gains.empty();
  if (folds) write_folded_weights(source, out);
  std::set<std::string> left_out;
  for (const fs::directory_entry& entry : fs::directory_iterator(source.folder)) {
    const std::string name = entry.path().filename();
    if (!entry.is_regular_file() || name == kConfigFile || name == kOriginalFile ||
        name.starts_with('.'))
      continue;
    if (fs::exists(out / name)) continue;
    if (folds && names_weights(name)) {
      left_out.insert(name);
    } else if (name == "tokenizer_config.json") {
      Json settings = read_json(entry.path());
      const Json most =
          settings.contains("model_max_length") ? settings["model_max_length"] : Json();
      if (most.is_number() && most < source.length) settings["model_max_length"] = source.length;
      write_json(out / name, settings);
    } else if (name.ends_with(".safetensors") || entry.file_size() > kLargestCopy) {
      fs::create_symlink(fs::canonical(entry.path()), out / name);
    } else {
      write_atomically(out / name, read_bytes(entry.path()));
    }
  }
  write_json(out / kConfigFile, config);
  if (!left_out.empty()) {
    notify(fmt::format("Left out, so that no engine loads weights without the gains: {}",
                       fmt::join(left_out, ", ")));
  }
}

}  // namespace ropesearch
