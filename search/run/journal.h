// The record of every proposal and every finished pass. docs/formats.md gives its format.
#pragma once

#include <chrono>
#include <map>
#include <optional>

#include "eval/io/descriptor.h"
#include "eval/io/files.h"
#include "eval/pass/request.h"
#include "kernels/notify.h"

namespace ropesearch {

// The hash_value of a request's two halves.
struct PassKey {
  uint64_t scaling = 0;
  uint64_t input = 0;

  auto operator<=>(const PassKey&) const = default;  // NOLINT(modernize-use-nullptr)
};

// Calls `visit` with each whole line's record. Returns how many lines are damaged: their checksum
// is wrong, or `visit` throws.
int64_t read_journal_lines(std::string_view bytes, const std::function<void(const Json&)>& visit);

std::string journal_line(const Json& record);

// Not for use by two threads at once. Results may hold tokens, so only its owner can read the file.
class Journal {
 public:
  // Reads what is there, or starts the file. Drops a torn tail, and reports damaged records.
  Journal(const fs::path& path, const Notify& notify);

  // What was first proposed under this number: `proposed` is recorded if nothing was.
  const Scaling& settle(int64_t candidate, const Scaling& proposed);
  const Scaling* proposal(int64_t candidate) const;

  void add(std::string_view stage, const std::string& device, PassKey key, const PassResult& result,
           int64_t tokens, double passes = 0);
  const PassResult* find(const std::string& device, PassKey key) const;
  // The kinds of device that have scored anything, in order of appearance.
  const std::vector<std::string>& devices() const { return devices_; }

  // Over all invocations: tokens and pass equivalents by stage. The time is that of the last
  // finished pass.
  const std::map<std::string, int64_t>& tokens() const { return tokens_; }
  const std::map<std::string, double>& passes() const { return passes_; }
  double seconds() const { return seconds_; }

  // A record reaches the kernel at once, so a kill loses none, and the disk within about a second.
  void sync();

 private:
  using Clock = std::chrono::steady_clock;

  void absorb(const Json& record);
  void append(const Json& record);

  Descriptor file_;
  std::map<int64_t, Scaling> proposals_;
  std::map<std::string, std::map<PassKey, PassResult>> results_;
  std::vector<std::string> devices_;
  std::map<std::string, int64_t> tokens_;
  std::map<std::string, double> passes_;
  double seconds_ = 0;
  double earlier_seconds_ = 0;
  Clock::time_point opened_ = Clock::now();
  Clock::time_point synced_ = opened_;
};

}  // namespace ropesearch
