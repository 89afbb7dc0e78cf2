#include "search/export/export.h"

#include <nlohmann/json.hpp>

#include "eval/io/staged.h"
#include "kernels/error.h"
#include "search/export/gguf_scaling.h"
#include "search/export/model_folder.h"
#include "search/export/rescore.h"
#include "search/results/original.h"

namespace ropesearch {
namespace {

void publish(const fs::path& out, const std::function<void(const fs::path&)>& write) {
  fs::create_directories(out.parent_path());
  const Staged staged(out, Staged::Writers::several);
  write(staged.path());
  staged.publish();
}

}  // namespace

std::string_view name_of(Form form) {
  if (form == Form::yarn) return "yarn";
  return form == Form::fixed ? "static" : "portable";
}

Exported export_model(const ExportRequest& request, const Notify& notify) {
  const Engine& engine = *request.engine;
  if (request.gguf && !engine.takes_gguf)
    throw InputError("--gguf goes only with --engine llama.cpp");
  fs::path out = fs::weakly_canonical(fs::absolute(request.out));
  if (!out.has_filename()) out = out.parent_path();
  if (fs::exists(out) && (engine.takes_gguf || !fs::is_directory(out) || !fs::is_empty(out))) {
    throw InputError("--out {} exists; give a new path", request.out.string());
  }
  const Source source = open_source(request, notify);
  if (engine.takes_gguf && !request.gguf) {
    throw InputError(
        "llama.cpp's converter drops the factors, so convert the original model first and give "
        "that file as --gguf");
  }
  Exported done{choose_form(request, source), source.length,
                engine.serve_command(request.out.string(), source.length), source.unfinished};
  if (engine.takes_gguf) {
    const Gguf gguf = rescaled_gguf(request, source, done.form);
    publish(out, [&](const fs::path& path) { gguf.write(path); });
    return done;
  }
  const Json config = exported_config(request, source, done.form, notify);
  publish(out, [&](const fs::path& path) {
    write_model_folder(source, config, path, notify);
    if (!source.gains.empty()) done.rescored = rescore(source, path, request.workers, notify);
    Scaling exported = source.at_long;
    exported.gains = source.gains;
    write_original(source.folder, source.rotary.original_length, exported, source.length, path);
  });
  return done;
}

}  // namespace ropesearch
