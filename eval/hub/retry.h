// When to ask a server again, and how long to wait first.
#pragma once

#include "eval/hub/http.h"
#include "kernels/notify.h"

namespace ropesearch::hub {

inline constexpr int kTries = 5;

// A broken connection, a throttle or a server's own error.
bool may_pass(const Response& response);

// After so many tries in a row: what `Retry-After` or `RateLimit` asks for, and at least a
// back-off.
double seconds_to_wait(const Response& response, int tries);

// Waits that long. False, at once, if the tries are used up or the server asks for too long.
bool wait_to_retry(const Response& response, int tries, const Notify& notify);

}  // namespace ropesearch::hub
