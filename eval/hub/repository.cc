#include "eval/hub/repository.h"

#include <fcntl.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <cctype>
#include <charconv>
#include <chrono>
#include <thread>
#include <utility>

#include "eval/hub/environment.h"
#include "eval/hub/retry.h"
#include "eval/io/descriptor.h"
#include "eval/io/staged.h"
#include "kernels/error.h"

namespace ropesearch::hub {
namespace {

constexpr std::chrono::milliseconds kLockPause(200);
// The hub serves a larger file only through Xet.
constexpr int64_t kLargestFile = 50'000'000'000;

}  // namespace

void write_shared(const fs::path& path, std::string_view bytes) {
  fs::create_directories(path.parent_path());
  const Staged staged(path, Staged::Writers::several);
  staged.write(bytes);
  staged.publish();
}

bool is_commit(std::string_view revision) {
  return revision.size() == 40 &&
         revision.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool is_plain_name(std::string_view name) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  return !name.empty() && name.size() <= 200 && name[0] != '.' &&
         std::ranges::all_of(name, allowed);
}

bool is_plain_path(std::string_view path) {
  const size_t slash = path.find('/');
  return path.size() <= 255 && is_plain_name(path.substr(0, slash)) &&
         (slash == std::string_view::npos || is_plain_path(path.substr(slash + 1)));
}

Repository::Repository(std::string name, std::string revision, HubObserver observer)
    : name_(std::move(name)),
      revision_(std::move(revision)),
      observer_(std::move(observer)),
      folder_(cache_folder() / ("models--" + boost::replace_all_copy(name_, "/", "--"))) {
  if (is_commit(revision_)) {
    commit_ = revision_;
  } else if (fs::is_regular_file(folder_ / "refs" / revision_)) {
    commit_ = boost::trim_copy(read_bytes(folder_ / "refs" / revision_));
  }
  if (!is_plain_name(commit_)) commit_.clear();
}

bool Repository::has_cached(const std::string& file) const {
  return !commit_.empty() && fs::exists(snapshot() / file);
}

bool Repository::fetch(const std::string& file, Absence absence) {
  if (has_cached(file)) return true;
  if (!commit_.empty() && fs::exists(absence_marker(file)) &&
      (absence == Absence::as_cached || is_offline()))
    return false;
  if (is_offline()) {
    throw InputError(
        "--model {}: not a folder, and the cache {} lacks its {}. Check the path, or "
        "unset HF_HUB_OFFLINE to download it",
        name_, folder_.parent_path().string(), file);
  }
  const std::optional<Blob> blob = look_up(file);
  if (!blob) return false;
  fs::remove(absence_marker(file));
  if (has_cached(file)) return true;  // The snapshot was there, without its name in refs.
  const fs::path stored = folder_ / "blobs" / blob->etag;
  const fs::path locks = folder_.parent_path() / ".locks" / folder_.filename();
  const fs::path link = snapshot() / file;
  for (const fs::path& folder : {stored.parent_path(), locks, link.parent_path()})
    fs::create_directories(folder);
  const Descriptor lock(locks / (blob->etag + ".lock"), O_RDWR | O_CREAT);
  while (!lock.try_lock()) std::this_thread::sleep_for(kLockPause);
  if (has_cached(file)) return true;
  if (!fs::exists(stored)) {
    if (blob->size > kLargestFile) {
      throw InputError(
          "{0} of {1} has {2} GB, and only the hub's own client fetches over 50. Run: hf download "
          "{1} "
          "--revision {3}",
          file, name_, blob->size / 1'000'000'000, commit_);
    }
    download(request_for(file), *blob, stored, observer_);
  }

  if (fs::is_symlink(link) && !fs::exists(link)) fs::remove(link);
  std::error_code error;
  fs::create_symlink(stored.lexically_relative(link.parent_path()), link, error);
  // Another process may have made the link, and some file systems have none.
  if (!fs::exists(link)) fs::rename(stored, link);
  return true;
}

void Repository::fetch_if_reachable(const std::string& file) {
  if (has_cached(file) || fs::exists(absence_marker(file))) return;
  constexpr long kPatience = 5;
  Request request = request_for(file);
  request.seconds = kPatience;
  if (head(request).status != 0) {
    fetch(file);
  } else if (observer_.notify) {
    observer_.notify(
        fmt::format("Warning: {} does not answer, so it is not known whether {} has a {}",
                    masked(endpoint()), name_, file));
  }
}

Request Repository::request_for(const std::string& file) const {
  const std::string revision =
      commit_.empty() ? boost::replace_all_copy(revision_, "/", "%2F") : commit_;
  return {fmt::format("{}/{}/resolve/{}/{}", endpoint(), name_, revision, file), access_token()};
}

fs::path Repository::absence_marker(const std::string& file) const {
  return folder_ / ".no_exist" / commit_ / file;
}

void Repository::require_success(const Response& response, const std::string& file) const {
  if (!response.failure.empty()) {
    throw InputError(
        "--model {}: not a folder, and its {} cannot be fetched from {}: {}. Check the "
        "path, or the network",
        name_, file, masked(endpoint()), masked(response.failure));
  }
  if (response.status < 400) return;
  const std::string code = response.header("x-error-code");
  if (code == "GatedRepo") {
    throw InputError(
        "--model {0}: the model is gated. Accept its terms at {1}/{0} and set HF_TOKEN "
        "to that account's token",
        name_, masked(endpoint()));
  }
  if (code == "RevisionNotFound" && (commit_.empty() || is_commit(revision_)))
    throw InputError("--revision {}: {} has no such branch, tag or commit", revision_, name_);
  if (code == "RevisionNotFound") {
    throw InputError(
        "--model {}: the hub no longer has the cached commit {}. Remove {} to take the "
        "newest",
        name_, commit_, (folder_ / "refs" / revision_).string());
  }
  if (response.status == 401 || response.status == 403 || response.status == 404) {
    throw InputError(
        "--model {}: not a folder, and {} shows no model of that name with a {} (HTTP "
        "{}). Check the spelling; a private or gated model needs a valid HF_TOKEN",
        name_, masked(endpoint()), file, response.status);
  }
  throw std::runtime_error(fmt::format("{} answered HTTP {} for {} of {}; try again later",
                                       masked(endpoint()), response.status, file, name_));
}

Response Repository::ask_about(const std::string& file) const {
  for (int tries = 1;; ++tries) {
    Response response = head(request_for(file));
    if (!may_pass(response) || !wait_to_retry(response, tries, observer_.notify)) return response;
  }
}

std::optional<Blob> Repository::look_up(const std::string& file) {
  Response response = ask_about(file);
  // A mirror, or the hub under load, may deny a file once. Mirrors send no error code.
  if (response.status == 404) {
    const std::string first = response.header("x-error-code");
    if (first.empty()) wait_to_retry(response, 1, observer_.notify);
    response = ask_about(file);
    const std::string code = response.header("x-error-code");
    if (response.status == 404 && (code == "EntryNotFound" || (code.empty() && !commit_.empty()))) {
      // Only the hub's own word is kept.
      if (!commit_.empty() && !code.empty() && code == first)
        write_shared(absence_marker(file), "");
      return std::nullopt;
    }
  }
  require_success(response, file);

  const bool linked = response.headers.contains("x-linked-size");
  const std::string size = response.header(linked ? "x-linked-size" : "content-length");
  Blob blob{file,
            response.header(response.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag"),
            -1};
  std::from_chars(size.data(), size.data() + size.size(), blob.size);
  if (blob.etag.starts_with("W/")) blob.etag.erase(0, 2);
  std::erase(blob.etag, '"');
  const std::string commit = commit_.empty() ? response.header("x-repo-commit") : commit_;
  if (blob.size < 0 || !is_plain_name(blob.etag) || !is_plain_name(commit)) {
    throw InputError(
        "{} gave no usable size, ETag and X-Repo-Commit for {} of {}; expected a Hugging "
        "Face hub. Check HF_ENDPOINT and any proxy",
        masked(endpoint()), file, name_);
  }
  if (commit_.empty()) write_shared(folder_ / "refs" / revision_, commit);
  commit_ = commit;
  return blob;
}

}  // namespace ropesearch::hub
