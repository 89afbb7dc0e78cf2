// Writing under a temporary name and then renaming, so that a kill never leaves half of a file.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "eval/io/descriptor.h"

namespace ropesearch {

enum class Readers { anyone, owner };

// A file or a folder that replaces `target` when it is published, and is removed if it never is.
class Staged {
 public:
  // The only writer reuses one temporary name. Each of several has its own, with a lock beside it.
  // Either way, the next one clears away what a killed one left.
  enum class Writers { one, several };

  explicit Staged(std::filesystem::path target, Writers writers = Writers::one);
  Staged(const Staged&) = delete;
  Staged& operator=(const Staged&) = delete;
  ~Staged();

  const std::filesystem::path& path() const { return path_; }
  // Makes it a file with these bytes, synced to the disk.
  void write(std::string_view bytes, Readers readers = Readers::anyone) const;
  void publish() const;

 private:
  std::filesystem::path target_;
  std::filesystem::path path_;
  std::optional<Descriptor> lock_;
};

// Removes what killed writers of `target` left. The caller must be its only writer of Writers::one.
void clear_staged(const std::filesystem::path& target);

// As write_atomically, for what holds the user's text.
void write_private(const std::filesystem::path& path, std::string_view bytes);

// Takes every right from the group and from others. A folder's files follow. It may be absent.
void make_private(const std::filesystem::path& path);

}  // namespace ropesearch
