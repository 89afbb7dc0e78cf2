#include "eval/io/process.h"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <memory>

#include "eval/io/files.h"

namespace ropesearch {
namespace {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

File temporary(std::string_view contents) {
  File file(std::tmpfile(), std::fclose);
  if (!file || std::fwrite(contents.data(), 1, contents.size(), file.get()) != contents.size() ||
      std::fseek(file.get(), 0, SEEK_SET) != 0)
    throw std::system_error(errno, std::generic_category(), "a temporary file");
  return file;
}

}  // namespace

std::optional<Exited> run_program(std::vector<std::string> words, std::string_view input) {
  const File given = temporary(input);
  const File output = temporary("");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(given.get()), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(output.get()), STDOUT_FILENO);
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  pid_t child = 0;
  const int error = posix_spawnp(&child, pointers[0], &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return std::nullopt;
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return Exited{WIFEXITED(status) ? WEXITSTATUS(status) : -1,
                read_bytes(fmt::format("/proc/self/fd/{}", fileno(output.get())))};
}

}  // namespace ropesearch
