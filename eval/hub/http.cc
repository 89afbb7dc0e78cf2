#include "eval/hub/http.h"

#include <curl/curl.h>

#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <cstdlib>
#include <exception>
#include <memory>
#include <stdexcept>

namespace ropesearch::hub {
namespace {

constexpr long kConnectSeconds = 30;
constexpr long kStallSeconds = 300;  // a mirror may fetch a whole shard before its first byte
constexpr long kMaxRedirects = 10;

struct Transfer {
  const std::function<void(std::string_view)>* receive = nullptr;  // null for HEAD
  const std::string* json = nullptr;                               // null unless it is a call
  std::string range;
  Response response;
  bool stopped_at_redirect = false;
  std::exception_ptr exception;  // must not unwind through libcurl
};

size_t on_header(char* data, size_t, size_t size, void* state) {
  auto& transfer = *static_cast<Transfer*>(state);
  auto& headers = transfer.response.headers;
  const std::string line = boost::trim_copy(std::string(data, size));
  if (line.starts_with("HTTP/")) {
    std::erase_if(headers, [](const auto& header) { return header.first != "x-repo-commit"; });
  } else if (const size_t colon = line.find(':'); colon != std::string::npos) {
    headers[boost::to_lower_copy(line.substr(0, colon))] = boost::trim_copy(line.substr(colon + 1));
  } else if (line.empty() && transfer.receive == nullptr) {
    transfer.stopped_at_redirect =
        headers.contains("location") && headers.contains("x-linked-size");
  }
  return transfer.stopped_at_redirect ? 0 : size;
}

size_t on_body(char* data, size_t, size_t size, void* state) {
  auto& transfer = *static_cast<Transfer*>(state);
  try {
    if (transfer.receive != nullptr) (*transfer.receive)({data, size});
    return size;
  } catch (...) {
    transfer.exception = std::current_exception();
    return 0;
  }
}

Response perform(const Request& request, int64_t offset, Transfer transfer) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(),
                                                                   curl_easy_cleanup);
  if (started != CURLE_OK || !handle) throw std::runtime_error("libcurl did not start");
  CURL* curl = handle.get();
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "ropesearch");
  curl_easy_setopt(curl, CURLOPT_NOBODY, static_cast<long>(transfer.receive == nullptr));
  curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(offset));
  if (!transfer.range.empty()) curl_easy_setopt(curl, CURLOPT_RANGE, transfer.range.c_str());
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, static_cast<long>(transfer.receive != nullptr));
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, kMaxRedirects);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kStallSeconds);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, request.seconds);
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(curl_slist_append(nullptr, "Content-Type: application/json"), "Expect:"),
      curl_slist_free_all);
  if (transfer.json != nullptr) {
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 0L);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 0L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 0L);  // A long prefill is silent.
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
    if (!transfer.json->empty()) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, transfer.json->c_str());
  }
  if (const char* bundle = std::getenv("SSL_CERT_FILE")) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
  }
  if (!request.token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }

  const CURLcode code = curl_easy_perform(curl);
  if (transfer.exception) std::rethrow_exception(transfer.exception);
  Response& response = transfer.response;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
  curl_off_t retry_after = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
  response.retry_after = static_cast<double>(retry_after);
  response.range_refused = code == CURLE_RANGE_ERROR;
  if (code != CURLE_OK && !transfer.stopped_at_redirect) {
    response.failure = detail[0] == '\0' ? curl_easy_strerror(code) : detail.data();
  }
  return response;
}

}  // namespace

Response head(const Request& request) { return perform(request, 0, {}); }

Response get(const Request& request, int64_t offset,
             const std::function<void(std::string_view)>& receive) {
  return perform(request, offset, {.receive = &receive});
}

Response get_range(const Request& request, int64_t offset, int64_t count,
                   const std::function<void(std::string_view)>& receive) {
  const std::string range = std::to_string(offset) + "-" + std::to_string(offset + count - 1);
  return perform(request, 0, {.receive = &receive, .range = range});
}

std::string escaped(const std::string& text) {
  const std::unique_ptr<char, decltype(&curl_free)> written(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  if (!written) throw std::bad_alloc();
  return written.get();
}

Response call(const Request& request, const std::string& json,
              const std::function<void(std::string_view)>& receive) {
  return perform(request, 0, {.receive = &receive, .json = &json});
}

}  // namespace ropesearch::hub
