// An open file, for what streams cannot do: syncing, locking and mapping.
#pragma once

#include <filesystem>
#include <string_view>

namespace ropesearch {

// Failures throw std::system_error with the path in the message.
class Descriptor {
 public:
  // `mode` is for a file that it creates, less the umask.
  Descriptor(std::filesystem::path path, int flags, unsigned mode = 0666);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return descriptor_; }
  void write(std::string_view bytes) const;
  void sync() const;
  // False if another process holds the lock. The kernel releases it when its holder dies.
  bool try_lock() const;

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  int descriptor_;
};

}  // namespace ropesearch
