// A small HTTP server on a free loopback port, which answers one request at a time.
#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace ropesearch {

struct HttpRequest {
  std::string method;
  std::string path;
  std::string authorization;
  size_t range_start = 0;
};

class HttpServer {
 public:
  // Returns the bytes of the whole reply, after which the connection is closed.
  using Handler = std::function<std::string(const HttpRequest&)>;

  explicit HttpServer(Handler handler);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  const std::string& url() const { return url_; }
  // Those that came since the last call.
  std::vector<HttpRequest> take_requests();

 private:
  void serve(int connection);

  Handler handler_;
  int socket_;
  std::string url_;
  std::mutex mutex_;
  std::vector<HttpRequest> requests_;
  std::thread thread_;
};

}  // namespace ropesearch
