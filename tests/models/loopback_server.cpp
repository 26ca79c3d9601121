#include "effnet/tests/models/loopback_server.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <stdexcept>

namespace effnet::testing {

LoopbackServer::LoopbackServer(std::function<std::string(const std::string&)> answer)
    : answer_(std::move(answer)), listener_(socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(listener_, generic, size) != 0 || listen(listener_, 8) != 0 || getsockname(listener_, generic, &size) != 0) {
    throw std::runtime_error("cannot listen on 127.0.0.1");
  }
  port_ = ntohs(address.sin_port);
  thread_ = std::jthread([this](const std::stop_token& stop) {
    pollfd waiting{.fd = listener_, .events = POLLIN};
    while (!stop.stop_requested()) {
      if (poll(&waiting, 1, 5) > 0) serve(accept(listener_, nullptr, nullptr));
    }
  });
}

LoopbackServer::~LoopbackServer() {
  thread_.request_stop();
  thread_.join();
  close(listener_);
}

std::vector<std::string> LoopbackServer::requests() const {
  const std::lock_guard lock(mutex_);
  return requests_;
}

void LoopbackServer::serve(int connection) {
  std::string request;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; !request.ends_with("\r\n\r\n"); request.append(buffer.data(), count)) {
    count = recv(connection, buffer.data(), buffer.size(), 0);
    if (count <= 0) break;
  }
  {
    const std::lock_guard lock(mutex_);
    requests_.push_back(request);
  }
  const std::string answer = answer_(request);
  send(connection, answer.data(), answer.size(), MSG_NOSIGNAL);
  close(connection);
}

std::string http_answer(const std::string& request, int status, const std::string& headers, const std::string& body) {
  return fmt::format("HTTP/1.1 {} Status\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}", status, body.size(),
                     headers, request.starts_with("HEAD") ? "" : body);
}

}  // namespace effnet::testing
