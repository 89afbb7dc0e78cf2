#include "search/stages/searched.h"

#include <set>

#include "eval/io/staged.h"
#include "eval/tasks/sample.h"
#include "kernels/error.h"
#include "search/run/folder.h"
#include "search/run/format_1.h"
#include "search/run/result_folder.h"

namespace ropesearch {
namespace {

fs::path inherited_file(const fs::path& run) { return run / kSamplesFolder / "inherited.jsonl"; }

void read_file(const fs::path& file, Sequences& to) {
  for (const Sample& sample : read_samples(file, INT32_MAX)) to.push_back(sample.text());
}

void read_folder(const fs::path& folder, Sequences& to) {
  if (!fs::exists(folder)) return;
  std::error_code error;
  const std::set<fs::path> files(fs::directory_iterator(folder, error), {});
  if (error) throw InputError("{}: {}", folder.string(), error.message());
  for (const fs::path& file : files) {
    const std::string name = file.filename();
    if (name.ends_with(".jsonl") && !name.starts_with('.') &&
        name.find("holdout") == std::string::npos)
      read_file(file, to);
  }
}

}  // namespace

Sequences searched_sequences(const fs::path& run) {
  const fs::path root = fs::exists(run / kSettingsFile) ? run_of(run) : run;
  Sequences sequences;
  read_folder(root / kSamplesFolder, sequences);
  read_folder(root / kFormat1Folder / kSamplesFolder, sequences);
  return sequences;
}

Sequences inherited_sequences(const fs::path& run, const std::optional<fs::path>& init) {
  Sequences sequences;
  if (fs::exists(inherited_file(run))) {
    read_file(inherited_file(run), sequences);
    return sequences;
  }
  if (init) sequences = searched_sequences(*init);
  if (fs::exists(run / kSettingsFile) && needs_migration(run))
    read_folder(run / kSamplesFolder, sequences);
  read_folder(run / kFormat1Folder / kSamplesFolder, sequences);
  return sequences;
}

void store_inherited(const fs::path& run, const Sequences& sequences) {
  if (fs::exists(inherited_file(run))) return;
  std::string lines;
  for (const std::vector<Token>& tokens : sequences) {
    if (tokens.size() < 2) continue;
    Sample sample;
    sample.input.context.tokens = tokens;
    sample.input.sums[kText] = {1, std::ssize(tokens)};
    lines += sample_line(sample);
  }
  if (lines.empty()) return;
  fs::create_directories(run / kSamplesFolder);
  make_private(run / kSamplesFolder);
  write_private(inherited_file(run), lines);
}

}  // namespace ropesearch
