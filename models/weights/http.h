// One HTTP request through libcurl, with its redirects.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace effnet {

struct HttpRequest {
  std::string url;
  std::string token;  // not sent on when a redirect changes the host, the port or the scheme
  int timeout_seconds = 10;
  int64_t first_byte = 0;
  // Gets the body of a successful answer in pieces, and may throw. Without it only the headers are asked for.
  std::function<void(std::string_view)> receive;
};

struct HttpResponse {
  long status = 0;
  // By their names in lower case, from all the answers on the way. A later one replaces an earlier one.
  std::map<std::string, std::string> headers;
  std::string problem;                  // empty on success
  bool transient = false;               // whether the same request might succeed in a moment
  bool range_refused = false;           // the server can only start at the first byte
  std::chrono::seconds retry_after{0};  // how long the server asks to be left alone

  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
};

HttpResponse fetch(const HttpRequest& request);

}  // namespace effnet
