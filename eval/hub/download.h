// One file from the hub into the cache's blobs.
#pragma once

#include "eval/hub/http.h"
#include "eval/hub/hub.h"

namespace ropesearch::hub {

struct Blob {
  std::string name;  // For messages.
  std::string etag;
  int64_t size = 0;
};

// `target` appears only once it is whole and has the blob's checksum. What has arrived by a failure
// stays beside it, to be resumed. Every try starts at the hub, and so gets a link that has not
// expired. The caller holds the blob's lock.
void download(const Request& request, const Blob& blob, const fs::path& target,
              const HubObserver& observer);

}  // namespace ropesearch::hub
