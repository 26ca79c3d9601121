#include "effnet/models/weights/http.h"

#include <curl/curl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <memory>

#include "effnet/kernels/platform/error.h"

namespace effnet {
namespace {

// One of libcurl's handles.
struct Curl {
  std::unique_ptr<CURL, void (*)(CURL*)> handle{curl_easy_init(), curl_easy_cleanup};

  template <class Value>
  void set(CURLoption option, Value value) const {
    curl_easy_setopt(handle.get(), option, value);
  }
};

// What libcurl's callbacks work on. No exception may pass through its C code, so one waits here until it returns.
struct Transfer {
  const HttpRequest& request;
  HttpResponse response;
  std::exception_ptr exception;

  void take_header(std::string_view line) {
    if (line.starts_with("HTTP/")) response.headers.erase("content-length");  // that was a redirect's own
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos) return;
    const size_t begin = line.find_first_not_of(" \t\r\n", colon + 1), last = line.find_last_not_of(" \t\r\n");
    if (begin == std::string_view::npos) return;
    std::string name(line.substr(0, colon));
    std::transform(name.begin(), name.end(), name.begin(), [](unsigned char c) { return std::tolower(c); });
    response.headers[name] = line.substr(begin, last + 1 - begin);
  }

  void take_body(std::string_view bytes) { request.receive(bytes); }

  template <void (Transfer::*take)(std::string_view)>
  static size_t callback(char* bytes, size_t /*one*/, size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      (transfer.*take)({bytes, count});
      return count;
    } catch (...) {
      transfer.exception = std::current_exception();
      return count + 1;
    }
  }
};

bool is_transient(CURLcode code, long status) {
  switch (code) {
    case CURLE_HTTP_RETURNED_ERROR: return status == 408 || status == 429 || status >= 500;
    case CURLE_OPERATION_TIMEDOUT: return status != 0;  // a host that never answers is not waited for again
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM: return true;
    default: return false;
  }
}

// A redirect leads only to the web, and never from an encrypted address to a plain one.
void restrict_redirects(const Curl& curl, bool encrypted) {
#if CURL_AT_LEAST_VERSION(7, 85, 0)
  curl.set(CURLOPT_REDIR_PROTOCOLS_STR, encrypted ? "https" : "http,https");
#else
  curl.set(CURLOPT_REDIR_PROTOCOLS, long{CURLPROTO_HTTPS | (encrypted ? 0 : CURLPROTO_HTTP)});
#endif
  curl.set(CURLOPT_MAXREDIRS, 10L);
}

// libcurl knows where the certificates lie on the system that built it. A wheel carries it to other systems.
void choose_certificates(const Curl& curl) {
  if (const char* chosen = std::getenv("SSL_CERT_FILE"); chosen != nullptr && *chosen != '\0') {
    curl.set(CURLOPT_CAINFO, chosen);
    return;
  }
  std::error_code ignored;
  const char* own = curl_version_info(CURLVERSION_NOW)->cainfo;
  if (own == nullptr || std::filesystem::exists(own, ignored)) return;
  // Debian's and Arch's, Red Hat's, SUSE's, and Alpine's.
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
                           "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (!std::filesystem::exists(file, ignored)) continue;
    curl.set(CURLOPT_CAINFO, file);
    curl.set(CURLOPT_CAPATH, nullptr);
    return;
  }
}

}  // namespace

HttpResponse fetch(const HttpRequest& request) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);  // once, however many threads download
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> authorization(
      request.token.empty() ? nullptr : curl_slist_append(nullptr, ("Authorization: Bearer " + request.token).c_str()),
      curl_slist_free_all);
  std::array<char, CURL_ERROR_SIZE> message{};
  Transfer transfer{request};
  const Curl curl;
  if (started != CURLE_OK || !curl.handle) throw Error("libcurl cannot start");

  curl.set(CURLOPT_URL, request.url.c_str());
  curl.set(CURLOPT_USERAGENT, "effnet");
  curl.set(CURLOPT_HTTPHEADER, authorization.get());
  curl.set(CURLOPT_NOBODY, request.receive ? 0L : 1L);
  curl.set(CURLOPT_RESUME_FROM_LARGE, curl_off_t{request.first_byte});
  curl.set(CURLOPT_FOLLOWLOCATION, 1L);
  restrict_redirects(curl, request.url.starts_with("https:"));
  curl.set(CURLOPT_FAILONERROR, 1L);
  curl.set(CURLOPT_NOSIGNAL, 1L);
  curl.set(CURLOPT_CONNECTTIMEOUT, long{request.timeout_seconds});
  curl.set(CURLOPT_LOW_SPEED_TIME, long{request.timeout_seconds});
  curl.set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  choose_certificates(curl);
  curl.set(CURLOPT_ERRORBUFFER, message.data());
  curl.set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl.set(CURLOPT_HEADERFUNCTION, &Transfer::callback<&Transfer::take_header>);
  curl.set(CURLOPT_HEADERDATA, &transfer);
  curl.set(CURLOPT_WRITEFUNCTION, &Transfer::callback<&Transfer::take_body>);
  curl.set(CURLOPT_WRITEDATA, &transfer);

  const CURLcode code = curl_easy_perform(curl.handle.get());
  if (transfer.exception) std::rethrow_exception(transfer.exception);
  HttpResponse& response = transfer.response;
  curl_easy_getinfo(curl.handle.get(), CURLINFO_RESPONSE_CODE, &response.status);
  if (code == CURLE_HTTP_RETURNED_ERROR || (code == CURLE_OK && response.status / 100 != 2)) {
    response.problem = fmt::format("the server answered with status {}", response.status);
  } else if (code != CURLE_OK) {
    response.problem = message[0] != '\0' ? message.data() : curl_easy_strerror(code);
  }
  curl_off_t pause = 0;
  curl_easy_getinfo(curl.handle.get(), CURLINFO_RETRY_AFTER, &pause);
  response.retry_after = std::chrono::seconds(pause);
  response.transient = is_transient(code, response.status);
  response.range_refused = code == CURLE_RANGE_ERROR;
  return response;
}

}  // namespace effnet
