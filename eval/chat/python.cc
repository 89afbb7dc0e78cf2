#include "eval/chat/python.h"

#include <nlohmann/json.hpp>

#include "eval/io/process.h"
#include "kernels/error.h"

namespace ropesearch {

// CMake writes the definitions.
extern const char* const kInterpreter;
extern const char* const kRenderScript;

namespace {

constexpr int kNoJinja = 3;

std::string interpreter() {
  const char* named = std::getenv("ROPESEARCH_PYTHON");
  if (named != nullptr && *named != '\0') return named;
  // An absolute path stays as it is.
  return fs::read_symlink("/proc/self/exe").parent_path() / kInterpreter;
}

}  // namespace

Json run_renderer(const Json& job) {
  const std::string python = interpreter();
  const std::optional<Exited> run = run_program({python, "-c", kRenderScript}, json_line(job));
  if (!run || run->code == kNoJinja) {
    throw InputError(
        "the model's chat template needs {} with Jinja2. Run `apt-get install python3-jinja2` or "
        "`pip install jinja2`, or set ROPESEARCH_PYTHON; or give --no-chat",
        python);
  }
  if (run->code != 0) return {{"error", "it did not finish within 10 s and 1 GiB"}};
  const std::string source = "what the chat template wrote";
  check_size(run->output.size(), source);
  return parse_json(run->output, source);
}

}  // namespace ropesearch
