#include "search/export/export.h"

#include <fmt/format.h>

#include <array>
#include <nlohmann/json.hpp>

#include "eval/io/staged.h"
#include "kernels/error.h"
#include "search/export/copy.h"
#include "search/export/gguf_scaling.h"
#include "search/export/gguf_weights.h"
#include "search/export/model_card.h"
#include "search/export/model_folder.h"
#include "search/export/rescore.h"
#include "search/results/original.h"
#include "search/results/summary.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

// Where an export is written, inside a folder that the user has made.
constexpr const char* kInside = ".ropesearch-export";

// A folder that is there keeps its mode and its owner, and may be a mount. Its config comes last,
// so that no engine loads half of it.
void publish_folder(const fs::path& out, const std::function<void(const fs::path&)>& write) {
  const bool there = fs::exists(out);
  fs::create_directories(out.parent_path());
  const Staged staged(there ? out / kInside : out, Staged::Writers::several);
  write(staged.path());
  if (!there) return staged.publish();
  const std::vector<fs::path> entries(fs::directory_iterator(staged.path()), {});
  for (const fs::path& entry : entries) {
    if (entry.filename() != kConfigFile) fs::rename(entry, out / entry.filename());
  }
  fs::rename(staged.path() / kConfigFile, out / kConfigFile);
}

fs::path unused_out(const ExportRequest& request) {
  fs::path out = fs::weakly_canonical(fs::absolute(request.out));
  if (!out.has_filename()) out = out.parent_path();
  if (fs::is_directory(out)) clear_staged(out / kInside);
  if (fs::exists(out) &&
      (request.engine->takes_gguf || !fs::is_directory(out) || !fs::is_empty(out)))
    throw InputError("--out {} exists; give a new path", request.out.string());
  return out;
}

std::optional<double> short_cost(const ExportRequest& request, const Source& source, Form form) {
  if (!source.run || source.unfinished) return std::nullopt;
  const Verdict verdict = read_summary(*source.run).verdict.value_or(Verdict{});
  const Engine& engine = *request.engine;
  const bool switches = form == Form::portable && engine.has_short_factors;
  if (source.winner == kSearched) {
    const double loss =
        switches ? verdict.short_with_short_factors : verdict.short_with_long_factors;
    return 100 * (loss / verdict.short_original - 1);
  }
  const auto row = std::ranges::find(verdict.rows, source.winner, &Comparison::name);
  return switches || row == verdict.rows.end() ? std::nullopt : std::optional(row->short_cost);
}

void export_gguf(const ExportRequest& request, const Source& source, const fs::path& out,
                 Exported& done, const Notify& notify) {
  if (!request.gguf) {
    throw InputError(
        "llama.cpp's converter drops the factors, so convert the original model first and give "
        "that file as --gguf");
  }
  const fs::path modelfile = fs::path(out).replace_extension(".Modelfile");
  if (fs::exists(modelfile))
    throw InputError("{} exists; give --out another name", modelfile.string());
  Gguf gguf(*request.gguf);
  done.form = rescale(gguf, request, source);
  check_same_weights(gguf, source, notify);
  fs::create_directories(out.parent_path());
  require_space(out.parent_path(), gguf.bytes());
  const Staged staged(out, Staged::Writers::several);
  gguf.write(staged.path());
  staged.publish();
  // Ollama's own default is a few thousand tokens, whatever the file says. Its default penalty
  // on repeats keeps a model from quoting, and its OpenAI API cannot switch that off.
  write_atomically(modelfile,
                   fmt::format("FROM \"./{}\"\nPARAMETER num_ctx {}\nPARAMETER repeat_penalty 1\n",
                               out.filename().string(), source.length));
  done.modelfile = fs::path(request.out).replace_extension(".Modelfile");
}

}  // namespace

std::string_view name_of(Form form) {
  constexpr std::array kNames = {"portable", "static", "yarn", "linear", "llama3", "base"};
  return kNames.at(static_cast<size_t>(form));
}

Exported export_model(const ExportRequest& request, const Notify& notify) {
  const Engine& engine = *request.engine;
  if (request.gguf && !engine.takes_gguf)
    throw InputError("--gguf goes only with --engine llama.cpp");
  if (engine.takes_gguf && (request.link || request.switching))
    throw InputError("a GGUF file is a copy with one list; leave out --link and --switching");
  const fs::path out = unused_out(request);
  const Source source = open_source(request, notify);
  Exported done{.length = source.length,
                .serve = engine.serve_command(request.out.string(), source.length),
                .unfinished = source.unfinished};
  if (engine.takes_gguf) {
    export_gguf(request, source, out, done, notify);
    done.short_cost = short_cost(request, source, done.form);
    return done;
  }
  const WrittenConfig written = exported_config(request, source, notify);
  done.form = written.form;
  done.short_cost = short_cost(request, source, done.form);
  publish_folder(out, [&](const fs::path& path) {
    write_model_folder(source, written.config, request.link, path, notify);
    write_model_card(request, source, done, out.filename(), path);
    if (!source.gains.empty()) done.rescored = rescore(source, path, request.workers, notify);
    Scaling exported = source.at_long;
    exported.gains = source.gains;
    write_original(source.folder, source.rotary.original_length, exported, source.length, path);
  });
  return done;
}

}  // namespace ropesearch
