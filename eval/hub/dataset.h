// The files of a data set on the hub, of which only the parts that are read are fetched.
#pragma once

#include <memory>
#include <vector>

#include "eval/hub/http.h"
#include "eval/io/bytes.h"
#include "eval/io/files.h"
#include "kernels/notify.h"

namespace ropesearch::hub {

inline constexpr std::string_view kAddressScheme = "hf://";

// All files come from one commit: the one that the cache already has for the revision, or else the
// hub's. What has been read once is read again with no network. Members throw InputError for what
// the user can correct, and std::runtime_error for a transfer that failed.
class Dataset {
 public:
  // `address` is hf://datasets/OWNER/NAME[@REVISION][/PATH]. Does not touch the network.
  Dataset(std::string address, Notify notify);

  // The address's PATH: a file, a folder or a pattern.
  const std::string& path() const { return path_; }
  std::string address_of(const std::string& file) const { return root_ + "/" + file; }

  // Those that the path stands for, sorted.
  std::vector<std::string> list();
  // The result must not outlive this.
  ByteRanges open(const std::string& file);

 private:
  std::string revision_in_url() const;
  Request request_for(const std::string& file) const;
  fs::path folder_of(const std::string& file) const;
  Response insist(const std::string& what, const std::function<Response()>& ask) const;
  void keep_to(const std::string& commit);
  void store(const fs::path& path, std::string_view bytes) const;
  int64_t size_of(const std::string& file);
  std::string block_of(const std::string& file, int64_t size, int64_t index) const;

  std::string address_;
  Notify notify_;
  std::string root_;  // The address without its path.
  std::string name_;
  std::string revision_ = "main";
  std::string path_;
  fs::path folder_;
  std::string commit_;  // Empty until it is known.
};

}  // namespace ropesearch::hub
