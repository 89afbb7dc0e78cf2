#include "eval/chat/python.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>

#include "kernels/error.h"

namespace ropesearch {

// CMake writes the definitions.
extern const char* const kInterpreter;
extern const char* const kRenderScript;

namespace {

constexpr int kNoJinja = 3;

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

File temporary(const std::string& contents) {
  File file(std::tmpfile(), std::fclose);
  if (!file || std::fwrite(contents.data(), 1, contents.size(), file.get()) != contents.size() ||
      std::fseek(file.get(), 0, SEEK_SET) != 0)
    throw std::system_error(errno, std::generic_category(), "a temporary file");
  return file;
}

std::string interpreter() {
  const char* named = std::getenv("ROPESEARCH_PYTHON");
  if (named != nullptr && *named != '\0') return named;
  // An absolute path stays as it is.
  return fs::read_symlink("/proc/self/exe").parent_path() / kInterpreter;
}

// Its status as waitpid gives it, or nothing if it could not be started.
std::optional<int> run(std::string python, FILE* input, FILE* output) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(input), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(output), STDOUT_FILENO);
  std::string flag = "-c";
  std::string script = kRenderScript;
  const std::array<char*, 4> words = {python.data(), flag.data(), script.data(), nullptr};
  pid_t child = 0;
  const int error = posix_spawnp(&child, python.c_str(), &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return std::nullopt;
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status;
}

}  // namespace

Json run_renderer(const Json& job) {
  const File input = temporary(json_line(job));
  const File output = temporary("");
  const std::string python = interpreter();
  const std::optional<int> status = run(python, input.get(), output.get());
  if (!status || (WIFEXITED(*status) && WEXITSTATUS(*status) == kNoJinja)) {
    throw InputError(
        "the model's chat template needs {} with Jinja2. Run `apt-get install python3-jinja2` or "
        "`pip install jinja2`, or set ROPESEARCH_PYTHON; or give --no-chat",
        python);
  }
  if (*status != 0) return {{"error", "it did not finish within 10 s and 1 GiB"}};
  return read_json(fmt::format("/proc/self/fd/{}", fileno(output.get())));
}

}  // namespace ropesearch
