// The requests that the hub and a model's server need, on libcurl.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace ropesearch::hub {

struct Request {
  std::string url;
  std::string token;  // may be empty; a redirect to another host or port does not get it
  long seconds = 0;   // for all of it; zero for no limit while bytes keep coming
};

struct Response {
  long status = 0;
  std::map<std::string, std::string> headers;  // names in lower case
  std::string failure;                         // why the transfer broke; empty if it did not
  bool range_refused = false;
  double retry_after = 0;  // Seconds.

  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
};

// Follows redirects, up to one that itself describes a large file: that one leads to storage that
// knows nothing of the repository.
Response head(const Request& request);

// Gives `receive` the body from byte `offset` on. The body of an error is not passed.
Response get(const Request& request, int64_t offset,
             const std::function<void(std::string_view)>& receive);

// The same for `count` bytes. A server may ignore the range, and send all.
Response get_range(const Request& request, int64_t offset, int64_t count,
                   const std::function<void(std::string_view)>& receive);

// As one part of a URL.
std::string escaped(const std::string& text);

// Posts `json`, or with none gets. It follows no redirect, and passes an error's body too.
Response call(const Request& request, const std::string& json,
              const std::function<void(std::string_view)>& receive);

}  // namespace ropesearch::hub
