#include "eval/hub/retry.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <regex>
#include <thread>

namespace ropesearch::hub {
namespace {

constexpr double kFirstPause = 0.25;
// The hub's windows are of five minutes.
constexpr double kLongestPause = 600;
constexpr double kNotablePause = 2;

}  // namespace

bool may_pass(const Response& response) {
  const long status = response.status;
  return status == 408 || status == 429 || status >= 500 ||
         (status < 400 && !response.failure.empty());
}

double seconds_to_wait(const Response& response, int tries) {
  // As in "resolvers";r=0;t=55: the requests that remain, and the seconds until there are more.
  static const std::regex kUsedUp(R"(;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9}))");
  const std::string limit = response.header("ratelimit").substr(0, 200);
  std::smatch found;
  const double reset = std::regex_search(limit, found, kUsedUp) ? std::stod(found[1]) : 0;
  return std::max({std::ldexp(kFirstPause, tries - 1), reset, response.retry_after});
}

bool wait_to_retry(const Response& response, int tries, const Notify& notify) {
  const double seconds = seconds_to_wait(response, tries);
  if (tries >= kTries || seconds > kLongestPause) return false;
  if (seconds > kNotablePause && notify)
    notify(fmt::format("The server answered HTTP {}; waiting {:.0f} s", response.status, seconds));
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  return true;
}

}  // namespace ropesearch::hub
