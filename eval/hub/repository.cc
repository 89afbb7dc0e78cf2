#include "eval/hub/repository.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <cctype>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>

#include "eval/io/descriptor.h"
#include "eval/io/staged.h"
#include "kernels/error.h"

namespace ropesearch::hub {
namespace {

constexpr int kAttemptsWithoutProgress = 3;
constexpr std::chrono::milliseconds kPause(200);

std::string variable(const char* name, const std::string& fallback = "") {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? fallback : value;
}

fs::path path_variable(const char* name, const fs::path& fallback) {
  const std::string value = variable(name, fallback);
  return value.starts_with("~/") ? variable("HOME") + value.substr(1) : value;
}

fs::path hf_home() {
  return path_variable("HF_HOME", path_variable("XDG_CACHE_HOME", "~/.cache") / "huggingface");
}

fs::path cache_folder() {
  return path_variable("HF_HUB_CACHE", path_variable("HUGGINGFACE_HUB_CACHE", hf_home() / "hub"));
}

bool is_true(const std::string& value) {
  const std::string word = boost::to_lower_copy(value);
  return word == "1" || word == "on" || word == "yes" || word == "true";
}

std::string without_spaces(std::string text) {
  std::erase_if(text, [](unsigned char c) { return std::isspace(c) != 0; });
  return text;
}

std::string access_token() {
  const fs::path file = path_variable("HF_TOKEN_PATH", hf_home() / "token");
  const std::string token = variable("HF_TOKEN");
  std::error_code unreadable;
  return without_spaces(token.empty() && fs::exists(file, unreadable) ? read_text(file) : token);
}

// What stands before the host's @ is a password or a token. A message of libcurl's may hold a
// proxy's.
std::string masked(const std::string& text) {
  const size_t end = text.rfind('@');
  if (end == std::string::npos) return text;
  const size_t scheme = text.find("://");
  return text.substr(0, scheme < end ? scheme + 3 : 0) + "***" + text.substr(end);
}

// Readers never see half of it, and two processes may write it at once.
void write_shared(const fs::path& path, std::string_view bytes) {
  fs::create_directories(path.parent_path());
  const Staged staged(path, Staged::Writers::several);
  staged.write(bytes);
  staged.publish();
}

}  // namespace

bool is_plain_name(std::string_view name) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  return !name.empty() && name.size() <= 200 && name[0] != '.' &&
         std::ranges::all_of(name, allowed);
}

Repository::Repository(std::string name, DownloadProgress progress)
    : name_(std::move(name)),
      progress_(std::move(progress)),
      endpoint_(variable("HF_ENDPOINT", "https://huggingface.co")),
      offline_(is_true(variable("HF_HUB_OFFLINE", variable("TRANSFORMERS_OFFLINE")))),
      folder_(cache_folder() / ("models--" + boost::replace_all_copy(name_, "/", "--"))) {
  while (endpoint_.ends_with('/')) endpoint_.pop_back();
  if (fs::exists(folder_ / "refs/main"))
    commit_ = without_spaces(read_bytes(folder_ / "refs/main"));
  if (!is_plain_name(commit_)) commit_.clear();
}

bool Repository::has_cached(const std::string& file) const {
  return !commit_.empty() && fs::exists(snapshot() / file);
}

bool Repository::fetch(const std::string& file) {
  if (has_cached(file)) return true;
  if (!commit_.empty() && fs::exists(absence_marker(file))) return false;
  if (offline_) {
    throw InputError(
        "--model {}: not a folder, and the cache {} lacks its {}. Check the path, or "
        "unset HF_HUB_OFFLINE to download it",
        name_, folder_.parent_path().string(), file);
  }
  const std::optional<Blob> blob = look_up(file);
  if (!blob) return false;
  if (has_cached(file)) return true;  // The snapshot was there, without its name in refs.
  download(file, *blob);

  fs::create_directories(snapshot());
  const fs::path link = snapshot() / file;
  if (fs::is_symlink(link) && !fs::exists(link)) fs::remove(link);
  std::error_code error;
  fs::create_symlink(fs::path("../../blobs") / blob->etag, link, error);
  // Another process may have made the link, and some file systems have none.
  if (!fs::exists(link)) fs::rename(folder_ / "blobs" / blob->etag, link);
  return true;
}

Request Repository::request_for(const std::string& file) const {
  const std::string revision = commit_.empty() ? "main" : commit_;
  return {fmt::format("{}/{}/resolve/{}/{}", endpoint_, name_, revision, file), access_token()};
}

fs::path Repository::absence_marker(const std::string& file) const {
  return folder_ / ".no_exist" / commit_ / file;
}

void Repository::require_success(const Response& response, const std::string& file) const {
  if (!response.failure.empty()) {
    throw InputError(
        "--model {}: not a folder, and its {} cannot be fetched from {}: {}. Check the "
        "path, or the network",
        name_, file, masked(endpoint_), masked(response.failure));
  }
  if (response.status < 400) return;
  const std::string code = response.header("x-error-code");
  if (code == "GatedRepo") {
    throw InputError(
        "--model {0}: the model is gated. Accept its terms at {1}/{0} and set HF_TOKEN "
        "to that account's token",
        name_, masked(endpoint_));
  }
  if (code == "RevisionNotFound" && !commit_.empty()) {
    throw InputError(
        "--model {}: the hub no longer has the cached commit {}. Remove {} to take the "
        "newest",
        name_, commit_, (folder_ / "refs/main").string());
  }
  if (response.status == 401 || response.status == 403 || response.status == 404) {
    throw InputError(
        "--model {}: not a folder, and {} shows no model of that name with a {} (HTTP "
        "{}). Check the spelling; a private or gated model needs a valid HF_TOKEN",
        name_, masked(endpoint_), file, response.status);
  }
  throw std::runtime_error(fmt::format("{} answered HTTP {} for {} of {}; try again later",
                                       masked(endpoint_), response.status, file, name_));
}

std::optional<Repository::Blob> Repository::look_up(const std::string& file) {
  const Response response = head(request_for(file));
  // Mirrors send no error code.
  const std::string code = response.header("x-error-code");
  if (response.status == 404 && (code == "EntryNotFound" || (code.empty() && !commit_.empty()))) {
    if (!commit_.empty()) write_shared(absence_marker(file), "");
    return std::nullopt;
  }
  require_success(response, file);

  const bool linked = response.headers.contains("x-linked-size");
  const std::string size = response.header(linked ? "x-linked-size" : "content-length");
  Blob blob{response.header(response.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag"),
            -1};
  std::from_chars(size.data(), size.data() + size.size(), blob.size);
  if (blob.etag.starts_with("W/")) blob.etag.erase(0, 2);
  std::erase(blob.etag, '"');
  const std::string commit = commit_.empty() ? response.header("x-repo-commit") : commit_;
  if (blob.size < 0 || !is_plain_name(blob.etag) || !is_plain_name(commit)) {
    throw InputError(
        "{} gave no usable size, ETag and X-Repo-Commit for {} of {}; expected a Hugging "
        "Face hub. Check HF_ENDPOINT and any proxy",
        masked(endpoint_), file, name_);
  }
  if (commit_.empty()) write_shared(folder_ / "refs/main", commit);
  commit_ = commit;
  return blob;
}

void Repository::download(const std::string& file, const Blob& blob) const {
  const fs::path target = folder_ / "blobs" / blob.etag;
  const fs::path locks = folder_.parent_path() / ".locks" / folder_.filename();
  fs::create_directories(target.parent_path());
  fs::create_directories(locks);
  const Descriptor lock(locks / (blob.etag + ".lock"), O_RDWR | O_CREAT);
  while (!lock.try_lock()) std::this_thread::sleep_for(kPause);
  if (fs::exists(target) || has_cached(file)) return;

  // Written by position, not appended: where locks do not work, two writers then agree.
  const fs::path partial = target.string() + ".incomplete";
  const Descriptor output(partial, O_WRONLY | O_CREAT);
  int64_t done = ::lseek(output.get(), 0, SEEK_END);
  const auto restart = [&] {
    fs::resize_file(partial, 0);
    done = ::lseek(output.get(), 0, SEEK_SET);
  };
  if (done > blob.size) restart();
  if (const auto room = fs::space(partial).available; std::cmp_less(room, blob.size - done)) {
    throw InputError("{} of {} needs {} MB, and {} has {} MB free. Set HF_HOME to a larger disk",
                     file, name_, (blob.size - done) / 1'000'000, folder_.string(),
                     room / 1'000'000);
  }

  int64_t furthest = done;
  for (int attempts = 1; done < blob.size; ++attempts) {
    const Response response = get(request_for(file), done, [&](std::string_view bytes) {
      if (std::ssize(bytes) > blob.size - done) {
        restart();
        throw std::runtime_error(
            fmt::format("{} sent more than the {} bytes of {} that it announced", masked(endpoint_),
                        blob.size, file));
      }
      output.write(bytes);
      done += std::ssize(bytes);
      if (progress_) progress_(file, done, blob.size);
    });
    if (response.range_refused) restart();
    if (done > furthest) {
      furthest = done;
      attempts = 0;
    } else if (attempts == kAttemptsWithoutProgress) {
      throw std::runtime_error(fmt::format(
          "the download of {} of {} was cut at {} of {} bytes ({}); run again to resume it", file,
          name_, done, blob.size,
          response.failure.empty() ? "the reply ended" : masked(response.failure)));
    } else if (!response.range_refused) {
      std::this_thread::sleep_for(kPause * attempts);
    }
  }
  output.sync();
  std::error_code error;
  fs::rename(partial, target, error);
  if (!fs::exists(target)) throw fs::filesystem_error("cannot rename", partial, target, error);
}

}  // namespace ropesearch::hub
