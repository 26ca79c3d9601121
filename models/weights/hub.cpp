#include "effnet/models/weights/hub.h"

#include <fmt/core.h>
#include <sha1.h>
#include <sha2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <optional>
#include <thread>

#include "effnet/models/weights/http.h"

namespace effnet {
namespace {

namespace fs = std::filesystem;

// The first of these variables that is set to something.
std::string variable(std::initializer_list<const char*> names, const std::string& otherwise = {}) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return otherwise;
}

fs::path path_variable(std::initializer_list<const char*> names, const fs::path& otherwise) {
  const std::string value = variable(names, otherwise);
  return value == "~" || value.starts_with("~/") ? variable({"HOME"}, ".") + value.substr(1) : value;
}

bool flag_variable(std::initializer_list<const char*> names) {
  std::string value = variable(names);
  std::transform(value.begin(), value.end(), value.begin(), [](unsigned char c) { return std::toupper(c); });
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

std::optional<int64_t> parse_count(std::string_view text) {
  int64_t count = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), count);
  if (result.ec != std::errc() || result.ptr != text.data() + text.size() || count < 0) return std::nullopt;
  return count;
}

// Without white space; empty if there is no such file.
std::string word_in_file(const fs::path& path) {
  std::error_code absent;
  std::string word = fs::is_regular_file(path, absent) ? read_file(path) : "";
  std::erase_if(word, [](unsigned char c) { return std::isspace(c) != 0; });
  return word;
}

// Everything that becomes part of a path in the cache passes this, whether it came from the user or from the server.
bool is_plain_word(std::string_view word) {
  const auto is_letter = [](unsigned char c) { return c < 128 && (std::isalnum(c) != 0 || c == '_'); };
  return !word.empty() && word.size() <= 128 && is_letter(word.front()) && is_letter(word.back()) &&
         std::all_of(word.begin(), word.end(), [&](char c) { return is_letter(c) || c == '-' || c == '.'; }) &&
         word.find("..") == std::string_view::npos && word.find("--") == std::string_view::npos;
}

// A large file's ETag is its SHA-256. A small one's is git's SHA-1 of "blob SIZE", a zero byte and the content. An ETag
// of any other form is no hash, and so says nothing against any content.
class EtagCheck {
 public:
  EtagCheck(std::string etag, int64_t size) : etag_(std::move(etag)) {
    SHA1Init(&sha1_);
    SHA256Init(&sha256_);
    if (is_git()) add(fmt::format("blob {}", size) + '\0');
  }

  void add(std::string_view bytes) {
    const auto* first = reinterpret_cast<const uint8_t*>(bytes.data());
    is_git() ? SHA1Update(&sha1_, first, bytes.size()) : SHA256Update(&sha256_, first, bytes.size());
  }

  // After the last bytes.
  bool passes() {
    std::array<char, SHA256_DIGEST_STRING_LENGTH> digits{};
    const std::string hash = is_git() ? SHA1End(&sha1_, digits.data()) : SHA256End(&sha256_, digits.data());
    const bool is_hash =
        etag_.size() == hash.size() && etag_.find_first_not_of("0123456789abcdef") == std::string::npos;
    return !is_hash || etag_ == hash;
  }

 private:
  bool is_git() const { return etag_.size() == SHA1_DIGEST_STRING_LENGTH - 1; }

  std::string etag_;
  SHA1_CTX sha1_{};
  SHA2_CTX sha256_{};
};

class HubDownload {
 public:
  HubDownload(const std::string& name, const std::string& file, const HubSettings& settings)
      : name_(name), file_(file), settings_(settings) {
    const size_t slash = name.find('/');
    folder_ = settings.cache / fmt::format("models--{}--{}", name.substr(0, slash), name.substr(slash + 1));
  }

  fs::path get(const Progress& progress) {
    commit_ = word_in_file(folder_ / "refs" / "main");
    if (is_plain_word(commit_) && fs::exists(snapshot())) return snapshot();
    if (settings_.offline) fail(fmt::format("it is not in {}, and HF_HUB_OFFLINE is set", settings_.cache.string()));

    // The files of one snapshot belong together, so one that is missing comes from the commit of the others.
    const fs::path known = snapshot().parent_path();
    const bool has_others = is_plain_word(commit_) && fs::is_directory(known) && !fs::is_empty(known);
    if (has_others && get_at(commit_, progress)) return snapshot();

    if (!describe("main")) fail<NotOnHub>("the hub has no such model, or the model has no such file");
    store(progress);
    // Whatever moves refs/main must bring the other files along, or they would be lost to work offline.
    for (const auto& other : has_others ? fs::directory_iterator(known) : fs::directory_iterator()) {
      const std::string file = other.path().filename();
      if (other.is_regular_file() && is_plain_word(file)) HubDownload(name_, file, settings_).get_at(commit_, progress);
    }
    write_file(folder_ / "refs" / "main", commit_);
    return snapshot();
  }

  template <class Kind = Error>
  [[noreturn]] void fail(std::string_view why) const {
    throw Kind(fmt::format("cannot get {} of {}: {}", file_, name_, why));
  }

 private:
  fs::path snapshot() const { return folder_ / "snapshots" / commit_ / file_; }

  // False if the hub has no such file in that commit.
  bool get_at(std::string commit, const Progress& progress) {
    if (!describe(commit)) return false;
    commit_ = std::move(commit);
    store(progress);
    return true;
  }

  void store(const Progress& progress) const {
    const fs::path blob = folder_ / "blobs" / etag_, locks = settings_.cache / ".locks" / folder_.filename();
    for (const fs::path& folder : {blob.parent_path(), folder_ / "refs", locks}) fs::create_directories(folder);
    const FileLock lock(locks / (etag_ + ".lock"), /*wait=*/true);
    if (fs::exists(snapshot())) return;
    if (!fs::exists(blob)) download(blob, progress);
    fs::create_directories(snapshot().parent_path());
    fs::remove(snapshot());  // a link whose blob was deleted
    std::error_code no_links_here;
    fs::create_symlink(fs::path("../../blobs") / etag_, snapshot(), no_links_here);
    if (no_links_here) fs::rename(blob, snapshot());
  }

  HttpRequest request_at(const std::string& revision) const {
    return {.url = fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, name_, revision, file_),
            .token = settings_.token,
            .timeout_seconds = settings_.timeout_seconds};
  }

  // Throws, unless the request deserves another attempt.
  void pause_or_fail(const HttpResponse& response, int attempt) const {
    if (response.status == 401 || response.status == 403) {
      fail(fmt::format("{}. Check the name; a private or gated model needs a valid token in HF_TOKEN",
                       response.problem));
    }
    if (!response.transient || attempt >= settings_.attempts) fail(response.problem);
    if (response.retry_after > settings_.longest_pause) {
      fail(fmt::format("{}, and asks for a pause of {} seconds. Try again then", response.problem,
                       response.retry_after.count()));
    }
    std::this_thread::sleep_for(
        std::max<std::chrono::milliseconds>(response.retry_after, settings_.first_pause * (1 << (attempt - 1))));
  }

  // For a large file the hub redirects to a file server, and says in X-Linked-... what will be found there.
  // False if it has no such file.
  bool describe(const std::string& revision) {
    HttpResponse response;
    for (int attempt = 1;; ++attempt) {
      response = fetch(request_at(revision));
      if (response.problem.empty() || response.headers.contains("x-linked-size")) break;
      if (response.status == 404) return false;
      pause_or_fail(response, attempt);
    }
    const auto linked_or = [&](const std::string& linked, const std::string& plain) {
      return response.header(response.headers.contains(linked) ? linked : plain);
    };
    commit_ = response.header("x-repo-commit");
    etag_ = linked_or("x-linked-etag", "etag");
    if (etag_.starts_with("W/")) etag_.erase(0, 2);
    std::erase(etag_, '"');
    const std::optional<int64_t> size = parse_count(linked_or("x-linked-size", "content-length"));
    if (!is_plain_word(commit_) || !is_plain_word(etag_) || !size) {
      fail(
          fmt::format("{} does not answer like the hub, with a commit, an ETag and a length. Check HF_ENDPOINT and "
                      "any proxy",
                      settings_.endpoint));
    }
    size_ = *size;
    return true;
  }

  // Asks by commit, so that the parts of a resumed download belong to one file.
  void download(const fs::path& blob, const Progress& progress) const {
    std::optional<AtomicFile> output(std::in_place, blob);
    EtagCheck check(etag_, size_);
    int64_t received = 0;
    HttpRequest request = request_at(commit_);
    request.receive = [&](std::string_view bytes) {
      received += std::ssize(bytes);
      if (received > size_) fail(fmt::format("the server announced {} bytes and sent more", size_));
      output->append(bytes);
      check.add(bytes);
      if (progress) progress(received, size_);
    };
    for (int attempt = 1; received < size_; ++attempt) {
      request.first_byte = received;
      HttpResponse response = fetch(request);
      if (response.range_refused) {
        output.emplace(blob);
        check = EtagCheck(etag_, size_);
        received = request.first_byte = 0;
        response = fetch(request);
      }
      // An answer that is complete and too short is some other document, so nothing may be appended to it.
      if (response.problem.empty() && received < size_) {
        fail(fmt::format("the server announced {} bytes and sent {}", size_, received));
      }
      if (received < size_) pause_or_fail(response, attempt);
    }
    if (!check.passes())
      fail("what arrived does not have the hash that the hub announced. Try again, or check any proxy");
    output->commit();
  }

  const std::string &name_, &file_;
  const HubSettings& settings_;
  fs::path folder_;
  std::string commit_, etag_;
  int64_t size_ = 0;
};

}  // namespace

HubSettings HubSettings::from_environment() {
  HubSettings settings;
  settings.endpoint = variable({"HF_ENDPOINT"}, settings.endpoint);
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  const fs::path home = path_variable({"HF_HOME"}, path_variable({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  settings.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  settings.offline = flag_variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});

  if (!flag_variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) {
    settings.token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
    std::erase_if(settings.token, [](unsigned char c) { return std::isspace(c) != 0; });
    try {
      if (settings.token.empty()) settings.token = word_in_file(path_variable({"HF_TOKEN_PATH"}, home / "token"));
    } catch (const Error&) {
      // In a shared HF_HOME the token is somebody else's, and public models need none.
    }
  }

  if (const std::string text = variable({"HF_HUB_DOWNLOAD_TIMEOUT"}); !text.empty()) {
    const std::optional<int64_t> seconds = parse_count(text);
    if (!seconds) throw UsageError(fmt::format("HF_HUB_DOWNLOAD_TIMEOUT is {}, and must be whole seconds", text));
    if (*seconds > 0) settings.timeout_seconds = static_cast<int>(std::min<int64_t>(*seconds, 86400));
  }
  return settings;
}

bool is_hub_name(std::string_view name) {
  const size_t slash = name.find('/');
  return slash != std::string_view::npos && is_plain_word(name.substr(0, slash)) &&
         is_plain_word(name.substr(slash + 1));
}

fs::path hub_file(const std::string& name, const std::string& file, const Progress& progress,
                  const HubSettings& settings) {
  if (!is_hub_name(name)) throw UsageError(fmt::format("{} is not a hub name of the form OWNER/NAME", name));
  if (!is_plain_word(file)) throw UsageError(fmt::format("{} is not the plain name of a file", file));
  HubDownload download(name, file, settings);
  try {
    return download.get(progress);
  } catch (const fs::filesystem_error& error) {
    download.fail(fmt::format("{}: {}. Set HF_HOME to a folder that you can write", error.path1().string(),
                              error.code().message()));
  }
}

}  // namespace effnet
