// `ropesearch demo`
#include "cli/embedded.h"
#include "cli/search.h"
#include "kernels/error.h"
#include "search/run/folder.h"

namespace ropesearch::cli {
namespace {

void declare(po::options_description& options) {
  options.add_options()("out", value("DIR", "demo-run"),
                        "the run folder; the model and its text are put there too")(
      "target-length", value("N", "1k"), "the window to reach; the model's is 256");
  add_search_options(options);
}

void extract(const fs::path& folder) {
  const RunFolder usable(folder);
  for (const EmbeddedFile& file : demo_files()) {
    const fs::path path = folder / file.path;
    if (fs::exists(path) && read_bytes(path) != file.bytes) {
      throw InputError("{} is not the demo's file of that name; give a new --out", path.string());
    }
  }
  for (const EmbeddedFile& file : demo_files()) {
    const fs::path path = folder / file.path;
    std::error_code error;
    fs::create_directories(path.parent_path(), error);
    if (error) throw InputError("--out {}: {}", folder.string(), error.message());
    if (!fs::exists(path)) write_atomically(path, file.bytes);
  }
}

ExitCode run(const Arguments& arguments) {
  return run_job(arguments, [&](const Observer& observer) {
    SearchRequest request = search_request(arguments);
    extract(request.out);
    request.model_folder = request.out / "model";
    request.data.paths = {request.out / "text"};
    return search(arguments, request, observer);
  });
}

}  // namespace

const Command kDemo{"demo", "run a whole search on a small built-in model",
                    "ropesearch demo --out demo-run", declare, run};

}  // namespace ropesearch::cli
