// One model of the hub, and its files in the cache that huggingface_hub also uses.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "eval/hub/http.h"
#include "eval/hub/hub.h"

namespace ropesearch::hub {

// Whether `name` is safe both as one part of a URL and as a file's name.
bool is_plain_name(std::string_view name);

// All files come from one commit: the one that the cache already calls main, or else the hub's.
class Repository {
 public:
  // Reads the HF_* variables. Touches neither the network nor the cache's contents.
  Repository(std::string name, DownloadProgress progress);

  bool offline() const { return offline_; }
  fs::path snapshot() const { return folder_ / "snapshots" / commit_; }
  bool has_cached(const std::string& file) const;

  // Puts the file in the snapshot unless it is there. False if the model has no such file.
  bool fetch(const std::string& file);

 private:
  struct Blob {
    std::string etag;
    int64_t size;
  };

  Request request_for(const std::string& file) const;
  fs::path absence_marker(const std::string& file) const;
  void require_success(const Response& response, const std::string& file) const;
  std::optional<Blob> look_up(const std::string& file);
  void download(const std::string& file, const Blob& blob) const;

  std::string name_;
  DownloadProgress progress_;
  std::string endpoint_;
  bool offline_;
  fs::path folder_;
  std::string commit_;  // empty until known
};

}  // namespace ropesearch::hub
