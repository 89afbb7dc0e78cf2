#include "search/export/export.h"

#include <nlohmann/json.hpp>

#include "eval/io/staged.h"
#include "kernels/error.h"
#include "search/export/gguf_scaling.h"
#include "search/export/model_folder.h"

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
  if (engine.takes_gguf != request.gguf.has_value()) {
    throw InputError("{}", engine.takes_gguf
                               ? "llama.cpp's converter drops the factors, so convert the original "
                                 "model first and give that file as --gguf"
                               : "--gguf goes only with --engine llama.cpp");
  }
  fs::path out = fs::weakly_canonical(fs::absolute(request.out));
  if (!out.has_filename()) out = out.parent_path();
  if (fs::exists(out) && (engine.takes_gguf || !fs::is_directory(out) || !fs::is_empty(out))) {
    throw InputError("--out {} exists; give a new path", request.out.string());
  }
  const Source source = open_source(request, notify);
  const Form form = choose_form(request, source);
  if (engine.takes_gguf) {
    const Gguf gguf = rescaled_gguf(request, source, form);
    publish(out, [&](const fs::path& path) { gguf.write(path); });
  } else {
    const Json config = exported_config(request, source, form, notify);
    publish(out, [&](const fs::path& path) { write_model_folder(source, config, path); });
  }
  return {form, source.length, engine.serve_command(request.out.string(), source.length)};
}

}  // namespace ropesearch
