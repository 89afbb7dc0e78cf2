#include "eval/data/source_tree.h"

#include <cstdlib>
#include <map>
#include <sstream>

#include "eval/data/data_files.h"
#include "eval/io/process.h"
#include "eval/io/text_stream.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

// A larger file was not written by hand.
constexpr uintmax_t kLargestFile = 1 << 20;

// Lists with an empty repository of its own. So a tree needs none, and neither its index nor its
// config has any say.
class Git {
 public:
  Git() : repository_(fs::temp_directory_path() / "ropesearch-git-XXXXXX") {
    if (mkdtemp(repository_.data()) == nullptr)
      throw std::system_error(errno, std::generic_category(), repository_);
  }
  Git(const Git&) = delete;
  Git& operator=(const Git&) = delete;
  ~Git() {
    std::error_code ignored;
    fs::remove_all(repository_, ignored);
  }

  // Of `folder`, under the rules from `top` down. A repository within it has only its own.
  std::vector<fs::path> list(const fs::path& top, const fs::path& folder) const {
    run(folder, {"init", "--quiet", "--bare", "--template="});
    std::istringstream names(run(folder, {"--work-tree", top, "ls-files", "-z", "--others",
                                          "--exclude-per-directory=.gitignore"}));
    std::vector<fs::path> files;
    for (std::string name; std::getline(names, name, '\0');) {
      if (!name.ends_with('/')) {
        files.emplace_back(name);
      } else if (name != "./") {
        for (const fs::path& file : list(folder / name, folder / name))
          files.push_back(name / file);
      }
    }
    return files;
  }

 private:
  std::string run(const fs::path& folder, std::vector<std::string> words) const {
    words.insert(words.begin(), {"git", "-C", folder, "--git-dir", fs::absolute(repository_)});
    std::optional<Exited> git = run_program(std::move(words));
    if (!git) throw InputError("--source-tree needs git, which reads .gitignore; install it");
    if (git->code != 0) throw InputError("--data {}: git cannot list it", folder.string());
    return std::move(git->output);
  }

  std::string repository_;
};

std::vector<fs::path> unignored_files(const fs::path& folder) {
  fs::path top = folder;
  std::error_code unreadable;
  while (top.has_relative_path() && !fs::exists(top / ".git", unreadable)) top = top.parent_path();
  const Git git;
  std::vector<fs::path> files;
  if (top.has_relative_path() && top != folder) files = git.list(top, folder);
  // A folder that its repository ignores, such as one of downloads, is a tree of its own.
  return files.empty() ? git.list(folder, folder) : files;
}

std::optional<std::string> source_text(const fs::path& path) try {
  if (fs::file_size(path) > kLargestFile || has_packed_name(path)) return std::nullopt;
  require_utf8(path.native(), "its name");
  return read_text(path);
} catch (const InputError&) {
  return std::nullopt;
}

}  // namespace

SourceTree::SourceTree(fs::path folder, const CorpusSource& source) : folder_(std::move(folder)) {
  std::map<fs::path, bool> wanted;
  const auto is_wanted = [&](const fs::path& file) {
    fs::path path = folder_;
    for (const fs::path& name : file) {
      const auto [known, is_new] = wanted.emplace(path /= name, false);
      if (is_new) {
        known->second = !name.native().starts_with('.') && !fs::is_symlink(path) &&
                        fault_in_folder(path, source).empty();
      }
      if (!known->second) return false;
    }
    return true;
  };
  files_ = unignored_files(fs::canonical(folder_));
  std::erase_if(files_, std::not_fn(is_wanted));
  if (files_.empty()) {
    throw InputError("--data {}: found no text file that is neither hidden nor in a .gitignore",
                     folder_.string());
  }
}

bool SourceTree::append_to(std::string& text) {
  if (next_ == files_.size()) return false;
  const fs::path& file = files_[next_++];
  if (const std::optional<std::string> body = source_text(folder_ / file)) {
    text += fmt::format("{}==> {} <==\n{}", std::exchange(begun_, true) ? "\n" : "", file.string(),
                        *body);
  } else {
    skipped_.push_back(folder_ / file);
  }
  return true;
}

}  // namespace ropesearch
