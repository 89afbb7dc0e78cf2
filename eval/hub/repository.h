// One model of the hub, and its files in the cache that huggingface_hub also uses.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "eval/hub/download.h"

namespace ropesearch::hub {

// Whether `name` is safe both as one part of a URL and as a file's name.
bool is_plain_name(std::string_view name);

// Such names, between slashes.
bool is_plain_path(std::string_view path);

bool is_commit(std::string_view revision);

// Readers never see half of it, and two processes may write it at once.
void write_shared(const fs::path& path, std::string_view bytes);

// All files come from one commit: the one that the cache already has for the revision, or else the
// hub's.
class Repository {
 public:
  // What the cache says is absent may have been a passing error of an earlier program's.
  enum class Absence { as_cached, asked_again };

  // Does not touch the network.
  Repository(std::string name, std::string revision, HubObserver observer);

  fs::path snapshot() const { return folder_ / "snapshots" / commit_; }
  bool has_cached(const std::string& file) const;

  // Puts the file in the snapshot unless it is there. False if the model has no such file.
  bool fetch(const std::string& file, Absence absence = Absence::as_cached);
  // The same for a model that is otherwise cached, which a node with no network must still run.
  void fetch_if_reachable(const std::string& file);

 private:
  Request request_for(const std::string& file) const;
  fs::path absence_marker(const std::string& file) const;
  void require_success(const Response& response, const std::string& file) const;
  Response ask_about(const std::string& file) const;
  std::optional<Blob> look_up(const std::string& file);

  std::string name_;
  std::string revision_;
  HubObserver observer_;
  fs::path folder_;
  std::string commit_;  // empty until known
};

}  // namespace ropesearch::hub
