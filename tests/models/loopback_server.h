// A web server on 127.0.0.1 whose every byte a test dictates, so that it can misbehave in any way.
#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace effnet::testing {

class LoopbackServer {
 public:
  // `answer` turns a request's text into the bytes to send. The connection is closed after them.
  explicit LoopbackServer(std::function<std::string(const std::string& request)> answer);
  ~LoopbackServer();
  LoopbackServer(const LoopbackServer&) = delete;
  LoopbackServer& operator=(const LoopbackServer&) = delete;

  std::string url() const { return "http://127.0.0.1:" + std::to_string(port_); }
  std::vector<std::string> requests() const;

 private:
  void serve(int connection);

  std::function<std::string(const std::string&)> answer_;
  int listener_ = -1, port_ = 0;
  mutable std::mutex mutex_;
  std::vector<std::string> requests_;
  std::jthread thread_;
};

// Each of `headers` ends with \r\n. The answer to a HEAD request has the body's length and not the body.
std::string http_answer(const std::string& request, int status, const std::string& headers, const std::string& body);

}  // namespace effnet::testing
