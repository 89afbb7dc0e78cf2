// Time by kernel, for `bench --profile`.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace ropesearch {

// While it lives, backends add to it the kernels that its thread issues.
class Profile {
 public:
  struct Entry {
    int64_t calls = 0;
    double seconds = 0;
  };

  Profile() { current_ = this; }
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile() { current_ = nullptr; }

  static Profile* current() { return current_; }

  void add(const std::string& kernel, double seconds) {
    Entry& entry = kernels[kernel];
    ++entry.calls;
    entry.seconds += seconds;
  }

  std::map<std::string, Entry> kernels;

 private:
  static inline thread_local Profile* current_ = nullptr;
};

}  // namespace ropesearch
