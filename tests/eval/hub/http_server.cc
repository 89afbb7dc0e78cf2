#include "tests/eval/hub/http_server.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <sstream>
#include <system_error>
#include <utility>

namespace ropesearch {
namespace {

std::string after(const std::string& head, const std::string& label) {
  const size_t found = head.find(label);
  if (found == std::string::npos) return "";
  const size_t begin = found + label.size();
  return head.substr(begin, head.find('\r', begin) - begin);
}

}  // namespace

HttpServer::HttpServer(Handler handler)
    : handler_(std::move(handler)), socket_(::socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (::bind(socket_, generic, size) != 0 || ::listen(socket_, 16) != 0 ||
      ::getsockname(socket_, generic, &size) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot listen on loopback");
  }
  url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  thread_ = std::thread([this] {
    for (int connection = 0; (connection = ::accept(socket_, nullptr, nullptr)) >= 0;) {
      serve(connection);
      ::close(connection);
    }
  });
}

HttpServer::~HttpServer() {
  ::shutdown(socket_, SHUT_RDWR);  // fails the accept
  thread_.join();
  ::close(socket_);
}

std::vector<HttpRequest> HttpServer::take_requests() {
  const std::lock_guard lock(mutex_);
  return std::exchange(requests_, {});
}

void HttpServer::serve(int connection) {
  std::string head;
  for (char byte = 0; !head.ends_with("\r\n\r\n"); head += byte) {
    if (::read(connection, &byte, 1) != 1) return;
  }
  HttpRequest request{.authorization = after(head, "Authorization: "),
                      .range_start = std::stoul("0" + after(head, "Range: bytes="))};
  std::istringstream(head) >> request.method >> request.path;
  {
    const std::lock_guard lock(mutex_);
    requests_.push_back(request);
  }
  const std::string reply = handler_(request);
  ::send(connection, reply.data(), reply.size(), MSG_NOSIGNAL);
}

}  // namespace ropesearch
