// A hub with one model, owner/model. As on the real one, a small file redirects within the hub, and
// weights redirect to a second server.
#pragma once

#include <fmt/format.h>

#include <map>
#include <string>

#include "tests/eval/hub/http_server.h"

namespace ropesearch {

struct MockHub {
  std::map<std::string, std::string> files{{"config.json", "the config"},
                                           {"tokenizer.json", "the tokenizer"},
                                           {"model.safetensors", "0123456789abcdefghij"}};
  std::string main = "c0ffee";
  std::string required_token;
  std::string etag_prefix = "etag-";
  // How the storage misbehaves.
  size_t bytes_per_reply = std::string::npos;
  size_t last_byte_served = std::string::npos;
  bool honours_ranges = true;
  std::string surplus;

  HttpServer storage{[this](const HttpRequest& request) { return serve_storage(request); }};
  HttpServer server{[this](const HttpRequest& request) { return serve_hub(request); }};

  static std::string reply(int status, const std::string& headers, size_t size = 0) {
    return fmt::format("HTTP/1.1 {} Mock\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n",
                       status, size, headers);
  }

  static std::string error(int status, const std::string& code) {
    return reply(status, "X-Error-Code: " + code + "\r\n");
  }

  std::string serve_storage(const HttpRequest& request) const {
    if (request.method != "GET") return reply(403, "");  // A signed link is good for one method.
    const std::string bytes = files.at(request.path.substr(1)) + surplus;
    const size_t start = honours_ranges ? request.range_start : 0;
    const std::string range =
        fmt::format("Content-Range: bytes {}-{}/{}\r\n", start, bytes.size() - 1, bytes.size());
    return reply(start == 0 ? 200 : 206, start == 0 ? "" : range, bytes.size() - start) +
           bytes.substr(0, last_byte_served).substr(start, bytes_per_reply);
  }

  std::string serve_hub(const HttpRequest& request) const {
    const std::string& path = request.path;
    const bool redirected = path.starts_with("/cache/");
    if (!redirected && !path.starts_with("/owner/model/resolve/"))
      return error(401, "RepoNotFound");
    if (!required_token.empty() && request.authorization != "Bearer " + required_token) {
      return error(401, "GatedRepo");
    }
    const std::string name = path.substr(path.find('/', path.find("/resolve/") + 9) + 1);
    if (!path.ends_with("/main/" + name) && !path.ends_with("/" + main + "/" + name)) {
      return error(404, "RevisionNotFound");
    }
    if (!files.contains(name)) return error(404, "EntryNotFound");
    const std::string& bytes = files.at(name);
    if (name.ends_with(".safetensors")) {
      return reply(302, fmt::format("Location: {}/{}\r\nX-Repo-Commit: {}\r\nX-Linked-Size: {}\r\n"
                                    "X-Linked-ETag: \"{}{}\"\r\n",
                                    storage.url(), name, main, bytes.size(), etag_prefix,
                                    name.substr(name.rfind('/') + 1)));
    }
    if (!redirected) {
      return reply(307, fmt::format("Location: /cache{}\r\nX-Repo-Commit: {}\r\n", path, main));
    }
    return reply(200, fmt::format("ETag: W/\"{}{}\"\r\n", etag_prefix, name), bytes.size()) +
           (request.method == "GET" ? bytes : "");
  }
};

}  // namespace ropesearch
