// Files from the Hugging Face hub, kept in the cache that Python's huggingface_hub uses, so that either finds what the
// other has downloaded:
//
//   models--OWNER--NAME/blobs/ETAG              a file's content
//                       snapshots/COMMIT/FILE   a link to it
//                       refs/main               the commit that was last seen
#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>

#include "effnet/kernels/platform/error.h"
#include "effnet/tensor/io/files.h"

namespace effnet {

struct HubSettings {
  std::string endpoint = "https://huggingface.co";
  std::filesystem::path cache;
  std::string token;  // goes to the endpoint's host alone
  bool offline = false;
  int timeout_seconds = 10;  // without a byte
  // A request that breaks off is made this often, with pauses that double. A download goes on where it stopped.
  int attempts = 4;
  std::chrono::milliseconds first_pause{500};
  // The server may ask for a longer pause, with Retry-After. Past this, the download fails and says when to come back.
  std::chrono::seconds longest_pause{600};

  // From HF_ENDPOINT, HF_HOME, HF_HUB_CACHE, HF_TOKEN or the token file, HF_HUB_OFFLINE and HF_HUB_DOWNLOAD_TIMEOUT.
  static HubSettings from_environment();
};

// The hub answered, and has no such model or file.
class NotOnHub : public Error {
 public:
  using Error::Error;
};

// Whether this has the form OWNER/NAME, in the characters that the hub allows.
bool is_hub_name(std::string_view name);

// The path of one of a model's files in the cache. It is downloaded only if it is not there, and then is either whole
// or absent. It is of the same commit as the model's other cached files. `progress` counts bytes, and may throw to stop
// the download.
std::filesystem::path hub_file(const std::string& name, const std::string& file, const Progress& progress = {},
                               const HubSettings& settings = HubSettings::from_environment());

}  // namespace effnet
