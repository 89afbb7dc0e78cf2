// Writing under a temporary name and then renaming, so that a kill never leaves half of a file.
#pragma once

#include <filesystem>
#include <string_view>

namespace ropesearch {

enum class Readers { anyone, owner };

// A file or a folder that replaces `target` when it is published, and is removed if it never is.
class Staged {
 public:
  // The only writer reuses one temporary name, and so clears away what a killed one left.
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
};

// As write_atomically, for what holds the user's text.
void write_private(const std::filesystem::path& path, std::string_view bytes);

// Takes every right from the group and from others. A folder's files follow. It may be absent.
void make_private(const std::filesystem::path& path);

}  // namespace ropesearch
