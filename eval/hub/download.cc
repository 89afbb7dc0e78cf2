#include "eval/hub/download.h"

#include <fcntl.h>
#include <unistd.h>

#include <utility>

#include "eval/hub/checksum.h"
#include "eval/hub/environment.h"
#include "eval/hub/retry.h"
#include "eval/io/descriptor.h"
#include "kernels/error.h"

namespace ropesearch::hub {
namespace {

// What was left by an earlier try may be at fault, and then a block of this one.
constexpr int kWholeTries = 3;

// Written by position, not appended: where locks do not work, two writers then agree.
class Partial {
 public:
  explicit Partial(fs::path path)
      : path_(std::move(path)),
        file_(path_, O_WRONLY | O_CREAT),
        size_(::lseek(file_.get(), 0, SEEK_END)) {}

  const fs::path& path() const { return path_; }
  int64_t size() const { return size_; }
  void sync() const { file_.sync(); }
  void clear() {
    fs::resize_file(path_, 0);
    size_ = ::lseek(file_.get(), 0, SEEK_SET);
  }
  void add(std::string_view bytes) {
    file_.write(bytes);
    size_ += std::ssize(bytes);
  }

 private:
  fs::path path_;
  Descriptor file_;
  int64_t size_;
};

void complete(Partial& partial, const Request& request, const Blob& blob,
              const HubObserver& observer) {
  int64_t furthest = partial.size();
  for (int tries = 1; partial.size() < blob.size; ++tries) {
    const Response response = get(request, partial.size(), [&](std::string_view bytes) {
      if (std::ssize(bytes) > blob.size - partial.size()) {
        partial.clear();
        throw std::runtime_error(
            fmt::format("{} sent more than the {} bytes of {} that it announced",
                        masked(endpoint()), blob.size, blob.name));
      }
      partial.add(bytes);
      if (observer.progress) observer.progress(blob.name, partial.size(), blob.size);
    });
    if (response.range_refused) partial.clear();
    if (partial.size() > furthest || partial.size() == blob.size) {
      furthest = partial.size();
      tries = 0;
    } else if (!wait_to_retry(response, tries, observer.notify)) {
      throw std::runtime_error(
          fmt::format("the download of {} was cut at {} of {} bytes ({}); run again to resume it",
                      blob.name, partial.size(), blob.size,
                      response.failure.empty() ? "the reply ended" : masked(response.failure)));
    }
  }
}

}  // namespace

void download(const Request& request, const Blob& blob, const fs::path& target,
              const HubObserver& observer) {
  Partial partial(target.string() + ".incomplete");
  if (partial.size() > blob.size) partial.clear();
  const int64_t left = blob.size - partial.size();
  if (const auto room = fs::space(partial.path()).available; std::cmp_less(room, left)) {
    throw InputError("{} needs {} MB, and {} has {} MB free. Set HF_HOME to a larger disk",
                     blob.name, left / 1'000'000, target.parent_path().string(), room / 1'000'000);
  }
  for (int tries = 1;; ++tries) {
    complete(partial, request, blob, observer);
    partial.sync();
    if (matches_etag(partial.path(), blob.etag)) break;
    partial.clear();
    if (tries == kWholeTries) {
      throw std::runtime_error(
          fmt::format("{} came {} times without the checksum {}; check HF_ENDPOINT and any proxy",
                      blob.name, tries, blob.etag));
    }
    if (observer.notify) observer.notify(blob.name + " has a wrong checksum, and is fetched again");
  }
  std::error_code error;
  fs::rename(partial.path(), target, error);
  if (!fs::exists(target))
    throw fs::filesystem_error("cannot rename", partial.path(), target, error);
}

}  // namespace ropesearch::hub
