#include "search/export/copy.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>

#include <utility>

#include "eval/io/descriptor.h"
#include "eval/pass/plan.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

// Either way it leaves a file at `to`, with a new file's mode.
bool reflink(const fs::path& from, const fs::path& to) {
  const Descriptor source(from, O_RDONLY);
  const Descriptor target(to, O_WRONLY | O_CREAT | O_EXCL);
  return ::ioctl(target.get(), FICLONE, source.get()) == 0;
}

// fs::copy_file would call a full disk an I/O error, and take over the source's mode, which may
// shut out the user that a server runs as.
void fill(const fs::path& from, const fs::path& to) {
  const Descriptor source(from, O_RDONLY);
  const Descriptor target(to, O_WRONLY);
  for (ssize_t sent = 0; (sent = ::sendfile(target.get(), source.get(), nullptr, 1 << 30)) != 0;) {
    if (sent < 0 && errno != EINTR)
      throw std::system_error(errno, std::generic_category(), to.string());
  }
  target.sync();
}

}  // namespace

void require_space(const fs::path& folder, int64_t bytes) {
  const uintmax_t free = fs::space(folder).available;
  if (std::cmp_less_equal(bytes, free)) return;
  throw InputError(
      "the export takes {}, and its disk has {} free; give another --out, or for a folder --link",
      format_bytes(bytes), format_bytes(static_cast<int64_t>(free)));
}

void copy_files(const fs::path& from, const std::vector<fs::path>& names, const fs::path& to,
                int64_t more_bytes) {
  std::vector<fs::path> left;
  for (const fs::path& name : names) {
    fs::create_directories((to / name).parent_path());
    if (reflink(from / name, to / name)) continue;
    left.push_back(name);
    more_bytes += static_cast<int64_t>(fs::file_size(from / name));
  }
  require_space(to, more_bytes);
  for (const fs::path& name : left) fill(from / name, to / name);
}

}  // namespace ropesearch
