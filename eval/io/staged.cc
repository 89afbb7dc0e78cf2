#include "eval/io/staged.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <random>
#include <set>

namespace ropesearch {
namespace {

namespace fs = std::filesystem;

// Each of several writers has TARGET.NUMBER.tmp and TARGET.NUMBER.lock.tmp.
constexpr std::string_view kTemporary = ".tmp";
constexpr std::string_view kLock = ".lock.tmp";

fs::path lock_of(fs::path temporary) { return temporary.replace_extension(kLock); }

std::set<fs::path> temporaries_of_several(const fs::path& target) {
  const std::string start = target.filename().string() + ".";
  std::set<fs::path> found;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(fs::absolute(target).parent_path(), absent)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(start)) continue;
    const size_t end = std::min(name.find_first_not_of("0123456789", start.size()), name.size());
    if (end > start.size() && (name.substr(end) == kTemporary || name.substr(end) == kLock))
      found.insert(target.parent_path() / name.substr(0, end).append(kTemporary));
  }
  return found;
}

void clear_abandoned(const fs::path& target) {
  for (const fs::path& temporary : temporaries_of_several(target)) {
    try {
      const Descriptor lock(lock_of(temporary), O_RDWR | O_CREAT);
      // On a file system without locks, nothing shows that the writer is dead.
      if (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) continue;
      fs::remove_all(temporary);
      fs::remove(lock_of(temporary));
    } catch (const std::system_error&) {
      continue;  // A colleague's, which is no reason not to write.
    }
  }
}

}  // namespace

Staged::Staged(fs::path target, Writers writers)
    : target_(std::move(target)), path_(target_.string().append(kTemporary)) {
  if (writers == Writers::one) return;
  clear_abandoned(target_);
  // Until it is locked, another writer may take the new file for an abandoned one.
  do {
    path_ = fmt::format("{}.{}{}", target_.string(), std::random_device{}(), kTemporary);
    lock_.emplace(lock_of(path_), O_RDWR | O_CREAT);
  } while (!lock_->try_lock() || !fs::exists(lock_of(path_)));
}

Staged::~Staged() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  if (lock_) fs::remove(lock_of(path_), ignored);
}

void Staged::write(std::string_view bytes, Readers readers) const try {
  const Descriptor file(path_, O_WRONLY | O_CREAT | O_TRUNC,
                        readers == Readers::owner ? 0600 : 0666);
  if (readers == Readers::owner) make_private(path_);  // It may be one that a kill left.
  file.write(bytes);
  file.sync();
} catch (const std::system_error& error) {
  throw std::system_error(error.code(), target_.string());
}

void Staged::publish() const { fs::rename(path_, target_); }

void clear_staged(const fs::path& target) {
  std::error_code ignored;
  fs::remove_all(target.string().append(kTemporary), ignored);
  clear_abandoned(target);
}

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
