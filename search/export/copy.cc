#include "search/export/copy.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>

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
  for (const fs::path& name : left) {
    // The source's mode may shut out the user that a server runs as.
    const fs::perms mode = fs::status(to / name).permissions();
    std::error_code failure;
    fs::copy_file(from / name, to / name, fs::copy_options::overwrite_existing, failure);
    if (failure) throw std::system_error(failure, (to / name).string());
    fs::permissions(to / name, mode);
    Descriptor(to / name, O_RDONLY).sync();
  }
}

}  // namespace ropesearch
