#include "effnet/models/weights/hub.h"

#include <fmt/core.h>

#include <future>

#include "effnet/tests/models/loopback_server.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCommit = "0123456789abcdef0123456789abcdef01234567";

std::string served_content() {
  std::string content;
  for (int i = 0; i < 10000; ++i) content += std::to_string(i);
  return content;
}

std::string hub_headers(std::string_view commit = kCommit, std::string_view etag = "abc123") {
  return fmt::format("X-Repo-Commit: {}\r\nETag: \"{}\"\r\n", commit, etag);
}

std::string honest_hub(const std::string& request) {
  const std::string content = served_content();
  const size_t range = request.find("Range: bytes=");
  if (range == std::string::npos) return http_answer(request, 200, hub_headers(), content);
  const size_t first = std::stoul(request.substr(range + 13));
  return http_answer(request, 206,
                     fmt::format("Content-Range: bytes {}-{}/{}\r\n", first, content.size() - 1, content.size()),
                     content.substr(first));
}

// A server, and an empty cache in a folder of its own.
struct LocalHub {
  explicit LocalHub(std::function<std::string(const std::string&)> answer) : server(std::move(answer)) {}

  fs::path get(const Progress& progress = {}) const {
    return hub_file("owner/net", "model.safetensors", progress, settings);
  }

  // Of all that was written, in the cache or beside it, but for locks.
  int file_count() const {
    int count = 0;
    for (const auto& entry : fs::recursive_directory_iterator(folder.path())) {
      count += !entry.is_directory() && entry.path().extension() != ".lock" ? 1 : 0;
    }
    return count;
  }

  LoopbackServer server;
  TemporaryFolder folder;
  ScopedVariable no_proxy{"no_proxy", "*"};
  HubSettings settings{.endpoint = server.url(), .cache = folder / "a/b/hub", .first_pause = {}};
};

}  // namespace

TEST_CASE("a download lands in the layout of the Hugging Face cache and is not made twice") {
  LocalHub hub(honest_hub);
  std::pair<int64_t, int64_t> last;
  const fs::path file = hub.get([&](int64_t done, int64_t total) { last = {done, total}; });
  const fs::path model = hub.settings.cache / "models--owner--net";
  CHECK(file == model / "snapshots" / kCommit / "model.safetensors");
  CHECK(fs::read_symlink(file) == "../../blobs/abc123");
  CHECK(read_file(file) == served_content());
  CHECK(read_file(model / "refs/main") == kCommit);
  CHECK(last.first == served_content().size());
  CHECK(last.second == served_content().size());

  CHECK(hub.get() == file);
  hub.settings.offline = true;
  CHECK(hub.get() == file);
  CHECK_ERROR("HF_HUB_OFFLINE", hub_file("owner/net", "config.json", {}, hub.settings));
  CHECK(hub.server.requests().size() == 2);

  hub.settings.offline = false;
  fs::remove(model / "blobs/abc123");
  CHECK(read_file(hub.get()) == served_content());
}

TEST_CASE("two downloads of one file at once fetch it once") {
  const LocalHub hub(honest_hub);
  auto other = std::async(std::launch::async, [&] { return read_file(hub.get()); });
  CHECK(read_file(hub.get()) == served_content());
  CHECK(other.get() == served_content());
  const auto requests = hub.server.requests();
  CHECK(std::count_if(requests.begin(), requests.end(), [](auto& text) { return text.starts_with("GET"); }) == 1);
}

TEST_CASE("a cut download goes on where it stopped") {
  const LocalHub hub([](const std::string& request) { return honest_hub(request).substr(0, 15000); });
  CHECK(read_file(hub.get()) == served_content());
  CHECK(hub.server.requests().size() == 4);
}

TEST_CASE("a cut download starts again if the server knows no ranges") {
  int answers = 0;
  const LocalHub hub([&](const std::string& request) {
    return http_answer(request, 200, hub_headers(), served_content()).substr(0, ++answers == 2 ? 15000 : 99999);
  });
  CHECK(read_file(hub.get()) == served_content());
}

TEST_CASE("a busy server is asked again") {
  int answers = 0;
  const LocalHub hub([&](const std::string& request) {
    return ++answers % 2 == 1 ? http_answer(request, 503, "", "busy") : honest_hub(request);
  });
  CHECK(read_file(hub.get()) == served_content());
}

TEST_CASE("a pause that the server asks for is heeded") {
  const LocalHub hub([](const std::string& request) { return http_answer(request, 429, "Retry-After: 7200\r\n", ""); });
  CHECK_ERROR("a pause of 7200 seconds", hub.get());
  CHECK(hub.server.requests().size() == 1);
}

TEST_CASE("a download must have the hash that its ETag gives") {
  // Of "abc", by sha256sum and by git hash-object.
  for (const char* etag : {"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
                           "f2ba8f84ab5c1bce84a7b441cb1959cfc7093b7f"}) {
    const LocalHub sound([&](auto& request) { return http_answer(request, 200, hub_headers(kCommit, etag), "abc"); });
    CHECK(read_file(sound.get()) == "abc");
    const LocalHub damaged([&](auto& request) { return http_answer(request, 200, hub_headers(kCommit, etag), "abd"); });
    CHECK_ERROR("does not have the hash", damaged.get());
    CHECK(damaged.file_count() == 0);
  }
}

TEST_CASE("a new commit on the hub leaves the cached weights at hand") {
  for (const bool keeps_old_commit : {true, false}) {
    LocalHub hub([&](const std::string& request) {
      const bool is_old = contains(request, "/resolve/old/");
      if (is_old && !keeps_old_commit) return http_answer(request, 404, "", "");
      const std::string content =
          std::string(is_old ? "old" : "new") + (contains(request, "config") ? "config" : "weights");
      return http_answer(request, 200, hub_headers(is_old ? "old" : "new", content), content);
    });
    hub.folder.write("a/b/hub/models--owner--net/refs/main", "old");
    hub.folder.write("a/b/hub/models--owner--net/snapshots/old/model.safetensors", "oldweights");
    const std::string commit = keeps_old_commit ? "old" : "new";
    CHECK(read_file(hub_file("owner/net", "config.json", {}, hub.settings)) == commit + "config");
    hub.settings.offline = true;
    CHECK(read_file(hub.get()) == commit + "weights");
  }
}

TEST_CASE("a failed download says why and leaves no file") {
  const auto check = [](const char* message, const std::function<std::string(const std::string&)>& answer_to_get) {
    const LocalHub hub([&](const std::string& request) {
      return request.starts_with("HEAD") ? honest_hub(request) : answer_to_get(request);
    });
    CHECK_ERROR(message, hub.get());
    CHECK(hub.file_count() == 0);
  };
  check("model.safetensors of owner/net", [](auto& request) { return honest_hub(request).substr(0, 1000); });
  check("and sent 5", [](auto& request) { return http_answer(request, 200, "", "short"); });
  check("and sent more", [](auto& request) { return http_answer(request, 200, "", served_content() + "!"); });
  check("status 500", [](auto& request) { return http_answer(request, 500, "", "broken"); });
  check("redirects", [](auto& request) { return http_answer(request, 302, "Location: /again\r\n", ""); });

  const LocalHub hub(honest_hub);
  CHECK_ERROR("stopped", hub.get([](int64_t, int64_t) { throw Error("stopped"); }));
  CHECK(hub.file_count() == 0);
}

TEST_CASE("a missing or private model is reported at once") {
  const LocalHub missing([](auto& request) { return http_answer(request, 404, "", "nothing"); });
  CHECK_THROWS_AS(missing.get(), NotOnHub);
  CHECK(missing.server.requests().size() == 1);
  const LocalHub gated([](auto& request) { return http_answer(request, 401, "", ""); });
  CHECK_ERROR("HF_TOKEN", gated.get());
  CHECK(missing.file_count() + gated.file_count() == 0);
}

TEST_CASE("a silent server is given up after the timeout") {
  std::promise<void> given_up;
  LocalHub hub([&](const std::string& request) {
    given_up.get_future().wait_for(std::chrono::seconds(30));
    return honest_hub(request);
  });
  hub.settings.timeout_seconds = 1;
  CHECK_ERROR("too slow", hub.get());
  given_up.set_value();
}

TEST_CASE("the token follows a redirect within the hub and not to another server") {
  const LoopbackServer files([](auto& request) { return http_answer(request, 200, "ETag: x\r\n", served_content()); });
  LocalHub hub([&](const std::string& request) {
    if (contains(request, "/owner/net/")) return http_answer(request, 307, "Location: /owner/renamed\r\n", "moved");
    return http_answer(request, 302,
                       fmt::format("X-Repo-Commit: {}\r\nX-Linked-Etag: \"sha\"\r\nX-Linked-Size: {}\r\n"
                                   "Location: {}/blob\r\n",
                                   kCommit, served_content().size(), files.url()),
                       "found");
  });
  hub.settings.token = "hf_secret";
  const fs::path file = hub.get();
  CHECK(read_file(file) == served_content());
  CHECK(fs::read_symlink(file).filename() == "sha");
  for (const std::string& request : hub.server.requests()) CHECK(contains(request, "Authorization: Bearer hf_secret"));
  CHECK(files.requests().size() == 2);
  for (const std::string& request : files.requests()) CHECK_FALSE(contains(request, "hf_secret"));
}

TEST_CASE("neither a name nor a header can lead out of the cache") {
  const LocalHub hub(honest_hub);
  for (const char* name : {"../net", "owner/..", "/net", "owner/", "a/b/c", "net", "a/b?c", "a--b/c", "a\\b/c", ""}) {
    CHECK_THROWS_AS(hub_file(name, "config.json", {}, hub.settings), UsageError);
  }
  CHECK_THROWS_AS(hub_file("owner/net", "../../../x", {}, hub.settings), UsageError);
  CHECK(hub.server.requests().empty());

  for (const std::string& headers : {hub_headers("../../../x"), hub_headers(kCommit, "../../../x"), hub_headers(".."),
                                     hub_headers(kCommit, (hub.folder / "x").string()), std::string()}) {
    const LocalHub lying([&](auto& request) { return http_answer(request, 200, headers, "content"); });
    CHECK_ERROR("does not answer like the hub", lying.get());
    CHECK(lying.file_count() + hub.file_count() == 0);
  }
}

TEST_CASE("the hub's settings come from the variables that huggingface_hub reads") {
  const TemporaryFolder folder;
  const ScopedVariable home("HOME", folder.path()), xdg("XDG_CACHE_HOME", {}), hf_home("HF_HOME", {}),
      cache("HF_HUB_CACHE", {}), old_cache("HUGGINGFACE_HUB_CACHE", {}), token("HF_TOKEN", {}),
      old_token("HUGGING_FACE_HUB_TOKEN", {}), token_path("HF_TOKEN_PATH", {}), offline("HF_HUB_OFFLINE", "yes"),
      implicit("HF_HUB_DISABLE_IMPLICIT_TOKEN", {}), endpoint("HF_ENDPOINT", "http://127.0.0.1/mirror/"),
      timeout("HF_HUB_DOWNLOAD_TIMEOUT", "42");
  const HubSettings settings = HubSettings::from_environment();
  CHECK(settings.cache == folder / ".cache/huggingface/hub");
  CHECK(settings.endpoint == "http://127.0.0.1/mirror");
  CHECK(settings.token.empty());
  CHECK(settings.offline);
  CHECK(settings.timeout_seconds == 42);

  folder.write("moved/token", "from_file\n");
  const ScopedVariable moved("HF_HOME", "~/moved");
  CHECK(HubSettings::from_environment().cache == folder / "moved/hub");
  CHECK(HubSettings::from_environment().token == "from_file");

  const ScopedVariable own_cache("HF_HUB_CACHE", folder / "own"), own_token("HF_TOKEN", "from_variable\r\n");
  CHECK(HubSettings::from_environment().cache == folder / "own");
  CHECK(HubSettings::from_environment().token == "from_variable");

  const ScopedVariable nonsense("HF_HUB_DOWNLOAD_TIMEOUT", "soon");
  CHECK_ERROR("HF_HUB_DOWNLOAD_TIMEOUT", HubSettings::from_environment());
}

}  // namespace effnet::testing
