#include "cli/progress.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace ropesearch::cli {
namespace {

using namespace std::chrono_literals;

constexpr int kBarWidth = 10;

bool on_terminal() { return isatty(STDERR_FILENO) != 0; }

// Under srun, a job's log is a pipe.
bool goes_to_a_log() {
  struct stat status {};
  return (fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode)) ||
         (std::getenv("SLURM_JOB_ID") != nullptr && !on_terminal());
}

// A log that cannot be written is no reason to stop a search.
void rewrite_line(const std::string& text) {
  std::fputs(((on_terminal() ? "\r\033[K" : "") + printable(text)).c_str(), stderr);
}

}  // namespace

std::string printable(const std::string& text) {
  std::string shown;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    if (byte == 0xC2 && (text[at + 1] & 0xE0) == 0x80) {  // U+0080 to U+009F
      shown += fmt::format("\\xc2\\x{:02x}", static_cast<unsigned char>(text[++at]));
    } else if ((byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7F) {
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += text[at];
    }
  }
  return shown;
}

void say(const std::string& line) {
  const std::string time =
      goes_to_a_log() ? fmt::format("{:%F %T} ", fmt::localtime(std::time(nullptr))) : "";
  rewrite_line(time + line + "\n");
}

std::string format_duration(double seconds) {
  if (seconds < 100) return fmt::format("{:.0f} s", seconds);
  if (seconds < 6000) return fmt::format("{:.0f} min", seconds / 60);
  return fmt::format("{:.1f} h", seconds / 3600);
}

ProgressBar::~ProgressBar() { rewrite_line(""); }

void ProgressBar::update(const std::string& label, int64_t done, int64_t total, int64_t reused,
                         const std::string& detail) {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  if (now - shown_ < (on_terminal() ? 100ms : 10s) || done <= reused || total <= 0) return;
  shown_ = now;
  done = std::min(done, total);
  const double share = static_cast<double>(done) / static_cast<double>(total);
  const double left = std::chrono::duration<double>(now - began_).count() *
                      static_cast<double>(total - done) /
                      static_cast<double>(std::max<int64_t>(done - reused, 1));
  const std::string status = fmt::format("{:3.0f}%, ETA {}{}{}", 100 * share, format_duration(left),
                                         detail.empty() ? "" : ", ", detail);
  if (on_terminal()) {
    const std::string filled(static_cast<size_t>(share * kBarWidth), '#');
    rewrite_line(fmt::format("{:.38} [{:<{}}] {}", label, filled, kBarWidth, status).substr(0, 79));
  } else {
    say(label + ": " + status);
  }
}

}  // namespace ropesearch::cli
