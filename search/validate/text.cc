#include "search/validate/text.h"

#include <set>

#include "eval/rope/spec.h"
#include "eval/tasks/seen_text.h"
#include "kernels/error.h"
#include "search/run/folder.h"
#include "search/stages/searched.h"

namespace ropesearch {
namespace {

// Other programs have a settings.json too.
bool is_search(const fs::path& folder) {
  return fs::exists(folder / kSettingsFile) &&
         (fs::exists(folder / kSamplesFolder) ||
          fs::exists(folder / kFormat1Folder / kSamplesFolder));
}

std::set<fs::path> searches_around(std::span<const fs::path> paths) {
  std::set<fs::path> runs;
  for (const fs::path& path : paths) {
    for (fs::path folder = fs::weakly_canonical(fs::absolute(path)); folder.has_relative_path();
         folder = folder.parent_path()) {
      if (!is_search(folder)) continue;
      runs.insert(folder);
      break;
    }
  }
  return runs;
}

}  // namespace

std::vector<fs::path> tested_paths(const ValidateRequest& request) {
  std::vector<fs::path> paths = request.scored_files;
  paths.push_back(request.out);
  for (const std::string& spec : request.scalings) {
    if (const std::optional<fs::path> path = path_in(spec)) paths.push_back(*path);
  }
  return paths;
}

ValidationText::ValidationText(const RunRequest& request, std::span<const fs::path> tested,
                               int64_t length, const Tokenizer& tokenizer, const Notify& notify)
    : documents_(read_corpus(request.data, need_of_job(length, request.max_data_tokens),
                             tokenizer.for_plain_text(), notify)) {
  SeenText searched;
  for (const fs::path& run : searches_around(tested)) {
    try {
      for (const std::vector<Token>& sequence : searched_sequences(run)) searched.add(sequence);
    } catch (const InputError& error) {
      throw InputError(
          "{}, so the text that {} has read is not known. Copy its {} or {} elsewhere, and "
          "test that on other text",
          error.what(), run.string(), kScalingFile, kGainsFile);
    }
  }
  SeenText earlier;
  for (const Document& document : documents_) {
    std::vector<Passage> fresh;
    for (const Passage& part : parts_of(passage_of(document))) {
      const int64_t least = std::min(SeenText::kLeastStretch, part.size());
      const std::vector<Passage> unread = searched.unseen(part, least);
      searched_tokens_ += part.size() - tokens_in(unread);
      for (const Passage& stretch : unread)
        std::ranges::copy(earlier.unseen(stretch, least), std::back_inserter(fresh));
      earlier.add(part.tokens);
    }
    // A window with no cut in it is better, unless that leaves out most of the document.
    std::vector<Passage> whole = fresh;
    std::erase_if(whole, [&](const Passage& stretch) { return stretch.size() < length; });
    if (2 * tokens_in(whole) >= tokens_in(fresh)) {
      passages_.insert(passages_.end(), whole.begin(), whole.end());
    } else if (tokens_in(fresh) >= length) {
      passages_.push_back(passage_of(joined_.emplace_back(join(fresh))));
    }
  }
  if (passages_.empty()) {
    throw InputError(
        "too little unseen text: {}, and no document has {} tokens left; give other --data",
        searched_tokens_ > 0
            ? fmt::format("the search has read {} tokens of --data", searched_tokens_)
            : "--data repeats itself",
        length);
  }
  if (searched_tokens_ > 0)
    notify(fmt::format("Left out {} tokens that the search has read", searched_tokens_));
}

std::vector<Passage> ValidationText::windows(int64_t length, int64_t count, Random& random) const {
  const Windows all(passages_, length, &random);
  std::vector<Passage> taken(std::min(count, all.size()));
  for (int64_t index = 0; index < std::ssize(taken); ++index) taken[index] = all.at(index, random);
  return taken;
}

}  // namespace ropesearch
