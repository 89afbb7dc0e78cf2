#include "search/run/piped_data.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <nlohmann/json.hpp>

#include "eval/io/staged.h"
#include "eval/tasks/passage.h"

namespace ropesearch {
namespace {

bool is_piped(const RunRequest& request) {
  return std::ranges::count(request.data.paths, fs::path("-")) > 0;
}

bool has_input() { return isatty(STDIN_FILENO) == 0 && std::ungetc(std::getchar(), stdin) != EOF; }

}  // namespace

void keep_piped_data(const RunRequest& request, const std::vector<Document>& documents,
                     std::optional<Token> bos) {
  const fs::path copy = request.out / kPipedFile;
  if (!is_piped(request) || fs::exists(copy)) return;
  std::string rows;
  for (const Document& document : documents) {
    for (const Passage& part : parts_of(passage_of(document))) {
      std::vector<Token> ids(part.tokens.begin(), part.tokens.end());
      if (bos) ids.insert(ids.begin(), *bos);  // Reading drops one.
      rows += json_line({{request.data.text_field, ids}});
    }
  }
  write_private(copy, rows);
}

void recall_piped_data(RunRequest& request, const Notify& notify) {
  const fs::path copy = request.out / kPipedFile;
  std::error_code unreachable;
  if (!is_piped(request) || !fs::exists(copy, unreachable)) return;
  if (has_input()) {
    notify(fmt::format(
        "The piped data must be what the run began with; without a pipe, it takes its own {}",
        copy.string()));
    return;
  }
  notify(fmt::format("Nothing is piped in, so the run takes its own {}", copy.string()));
  request.data.paths = {copy};
}

}  // namespace ropesearch
