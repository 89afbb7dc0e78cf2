#include "eval/io/staged.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <random>

#include "eval/io/descriptor.h"

namespace ropesearch {

namespace fs = std::filesystem;

Staged::Staged(fs::path target, Writers writers)
    : target_(std::move(target)),
      path_(target_.string() +
            (writers == Writers::one ? ".tmp" : fmt::format(".{}.tmp", std::random_device{}()))) {}

Staged::~Staged() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void Staged::write(std::string_view bytes, Readers readers) const {
  const Descriptor file(path_, O_WRONLY | O_CREAT | O_TRUNC,
                        readers == Readers::owner ? 0600 : 0666);
  if (readers == Readers::owner) make_private(path_);  // It may be one that a kill left.
  file.write(bytes);
  file.sync();
}

void Staged::publish() const { fs::rename(path_, target_); }

void write_private(const fs::path& path, std::string_view bytes) {
  const Staged staged(path);
  staged.write(bytes, Readers::owner);
  staged.publish();
}

void make_private(const fs::path& path) {
  // Some file systems have no modes, and a colleague's files are not ours to change.
  std::error_code ignored;
  if (fs::is_symlink(path, ignored)) return;
  fs::permissions(path, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove,
                  ignored);
  for (const fs::directory_entry& entry : fs::directory_iterator(path, ignored))
    make_private(entry.path());
}

}  // namespace ropesearch
