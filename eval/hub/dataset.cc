#include "eval/hub/dataset.h"

#include <fnmatch.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <charconv>
#include <nlohmann/json.hpp>

#include "eval/hub/environment.h"
#include "eval/hub/repository.h"
#include "eval/hub/retry.h"
#include "eval/io/hash.h"
#include "kernels/error.h"

namespace ropesearch::hub {
namespace {

// What one request fetches, and one file of the cache holds.
constexpr int64_t kBlockBytes = 4 << 20;

// Takes the text up to the next slash off `rest`.
std::string next_part(std::string_view& rest) {
  const std::string_view part = rest.substr(0, rest.find('/'));
  rest.remove_prefix(std::min(part.size() + 1, rest.size()));
  return std::string(part);
}

bool stands_for(const std::string& path, const std::string& file) {
  if (path.empty() || file == path || file.starts_with(path + "/")) return true;
  const bool any_depth = path.find("**") != std::string::npos;
  return fnmatch(boost::replace_all_copy(path, "**/", "*").c_str(), file.c_str(),
                 any_depth ? 0 : FNM_PATHNAME) == 0;
}

int64_t size_in(const std::string& text) {
  int64_t size = -1;
  std::from_chars(text.data(), text.data() + text.size(), size);
  return size;
}

}  // namespace

Dataset::Dataset(std::string address, Notify notify)
    : address_(std::move(address)), notify_(std::move(notify)) {
  std::string_view rest = std::string_view(address_).substr(kAddressScheme.size());
  const bool is_dataset = next_part(rest) == "datasets";
  name_ = next_part(rest) + "/";
  name_ += next_part(rest);
  if (const size_t at = name_.find('@'); at != std::string::npos) {
    revision_ = boost::ireplace_all_copy(name_.substr(at + 1), "%2F", "/");
    name_.resize(at);
  }
  // As in refs/convert/parquet and refs/pr/3.
  for (int more = revision_ == "refs" ? 2 : 0; more > 0; --more) revision_ += "/" + next_part(rest);
  if (!is_dataset || !is_plain_path(name_) || name_.find('/') == std::string::npos ||
      !is_plain_path(revision_)) {
    throw InputError(
        "--data {}: expected hf://datasets/OWNER/NAME, then perhaps @REVISION, and a file, a "
        "folder or a pattern",
        address_);
  }
  root_ = address_.substr(0, address_.size() - rest.size());
  path_ = rest;
  for (std::string* text : {&root_, &path_}) {
    if (text->ends_with('/')) text->pop_back();
  }
  folder_ = assets_folder() / ("datasets--" + boost::replace_all_copy(name_, "/", "--"));
  if (is_commit(revision_)) {
    commit_ = revision_;
  } else if (std::error_code absent; fs::is_regular_file(folder_ / "refs" / revision_, absent)) {
    commit_ = read_bytes(folder_ / "refs" / revision_);
  }
  if (!is_plain_name(commit_)) commit_.clear();
}

std::vector<std::string> Dataset::list() {
  const auto listing = [&] { return folder_ / commit_ / "files.json"; };
  if (commit_.empty() || !fs::exists(listing())) {
    const Request request{
        fmt::format("{}/api/datasets/{}/revision/{}", endpoint(), name_, revision_in_url()),
        access_token()};
    const std::string source = "the hub's list of the files of " + name_;
    std::string body;
    insist("its list of files", [&] {
      body.clear();
      return get(request, 0,
                 [&](std::string_view more) { check_size((body += more).size(), source); });
    });
    const Json sha = parse_json(body, source)["sha"];
    keep_to(sha.is_string() ? sha.get<std::string>() : "");
    store(listing(), body);
  }
  std::vector<std::string> files;
  for (Json info = read_json(listing()); const Json& sibling : info["siblings"]) {
    const std::string file = sibling.value("rfilename", "");
    if (stands_for(path_, file)) files.push_back(file);
  }
  std::ranges::sort(files);
  return files;
}

ByteRanges Dataset::open(const std::string& file) {
  const int64_t size = size_of(file);
  const auto held = std::make_shared<std::pair<int64_t, std::string>>(-1, "");
  return {size, [this, file, size, held](int64_t offset, int64_t count) {
            auto& [index, block] = *held;
            std::string bytes;
            const int64_t end = std::min(offset + count, size);
            for (int64_t at = offset; at < end; at = offset + std::ssize(bytes)) {
              if (index != at / kBlockBytes) block = block_of(file, size, at / kBlockBytes);
              index = at / kBlockBytes;
              bytes.append(block, at % kBlockBytes, end - at);
            }
            return bytes;
          }};
}

std::string Dataset::revision_in_url() const {
  return commit_.empty() ? escaped(revision_) : commit_;
}

Request Dataset::request_for(const std::string& file) const {
  return {fmt::format("{}/datasets/{}/resolve/{}/{}", endpoint(), name_, revision_in_url(),
                      boost::replace_all_copy(escaped(file), "%2F", "/")),
          access_token()};
}

// By a hash, since a data set's file may have any name.
fs::path Dataset::folder_of(const std::string& file) const {
  return folder_ / commit_ / to_hex(hash_of(std::string_view(file)));
}

Response Dataset::insist(const std::string& what, const std::function<Response()>& ask) const {
  if (is_offline()) {
    throw InputError("--data {}: the cache {} lacks {}; unset HF_HUB_OFFLINE to fetch it", address_,
                     folder_.string(), what);
  }
  Response response = ask();
  for (int tries = 1; may_pass(response) && wait_to_retry(response, tries, notify_); ++tries)
    response = ask();
  if (response.status < 400 && response.failure.empty()) return response;
  const std::string code = response.header("x-error-code");
  if (code == "GatedRepo") {
    throw InputError(
        "--data {}: the data set is gated. Accept its terms at {}/datasets/{} and set HF_TOKEN to "
        "that account's token",
        address_, masked(endpoint()), name_);
  }
  if (code == "RevisionNotFound" && !commit_.empty() && commit_ != revision_) {
    throw InputError(
        "--data {}: the hub no longer has the cached commit {}. Remove {} to take the newest",
        address_, commit_, folder_.string());
  }
  if (code == "RevisionNotFound")
    throw InputError("--data {}: found no branch, tag or commit {}", address_, revision_);
  if (response.status == 401 || response.status == 403 || response.status == 404) {
    throw InputError(
        "--data {}: {} does not show {} (HTTP {}). Check the spelling; a private data set needs a "
        "valid HF_TOKEN",
        address_, masked(endpoint()), what, response.status);
  }
  throw std::runtime_error(fmt::format(
      "--data {}: cannot fetch {} from {}: {}; the same command again goes on from there", address_,
      what, masked(endpoint()),
      response.status < 400 ? masked(response.failure) : fmt::format("HTTP {}", response.status)));
}

void Dataset::keep_to(const std::string& commit) {
  if (!commit_.empty()) return;
  if (!is_plain_name(commit)) {
    throw InputError("{} named no commit of {}; expected a Hugging Face hub. Check HF_ENDPOINT",
                     masked(endpoint()), name_);
  }
  commit_ = commit;
  store(folder_ / "refs" / revision_, commit);
  notify_(fmt::format("Reading {} at commit {}", name_, commit));
}

void Dataset::store(const fs::path& path, std::string_view bytes) const try {
  write_shared(path, bytes);
} catch (const std::system_error& failure) {
  throw InputError(
      "--data {}: cannot use the cache: {}. Set HF_HOME to a folder that you can write", address_,
      failure.what());
}

int64_t Dataset::size_of(const std::string& file) {
  if (!commit_.empty() && fs::exists(folder_of(file) / "size")) {
    if (const int64_t size = size_in(read_bytes(folder_of(file) / "size")); size >= 0) return size;
  }
  const Response response = insist(file, [&] { return head(request_for(file)); });
  keep_to(response.header("x-repo-commit"));
  const int64_t size = size_in(response.header(
      response.headers.contains("x-linked-size") ? "x-linked-size" : "content-length"));
  if (size < 0)
    throw InputError("{} gave no size for {}; check HF_ENDPOINT", masked(endpoint()), file);
  store(folder_of(file) / "size", std::to_string(size));
  return size;
}

std::string Dataset::block_of(const std::string& file, int64_t size, int64_t index) const {
  const fs::path stored = folder_of(file) / std::to_string(index);
  const int64_t begin = index * kBlockBytes;
  const int64_t count = std::min(kBlockBytes, size - begin);
  std::string bytes = fs::exists(stored) ? read_bytes(stored) : "";
  if (std::ssize(bytes) == count) return bytes;
  insist(fmt::format("{} from byte {}", file, begin), [&] {
    bytes.clear();
    Response response = get_range(request_for(file), begin, count, [&](std::string_view more) {
      if (std::ssize(bytes += more) <= count) return;
      throw InputError(
          "{} does not send the part of {} that is asked for. Check HF_ENDPOINT and any proxy, or "
          "download the file",
          masked(endpoint()), file);
    });
    if (response.failure.empty() && std::ssize(bytes) < count) response.failure = "the reply ended";
    return response;
  });
  store(stored, bytes);
  return bytes;
}

}  // namespace ropesearch::hub
