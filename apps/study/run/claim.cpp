#include "effnet/apps/study/run/claim.h"

#include <fmt/core.h>

#include <cerrno>
#include <cstdio>

#include "effnet/kernels/platform/error.h"

namespace effnet {

std::filesystem::path numbered_path(const std::string& name, int number, const std::string& ending) {
  return number > 1 ? fmt::format("{}-{}{}", name, number, ending) : name + ending;
}

bool claim_file(const std::filesystem::path& path) {
  if (FILE* file = std::fopen(path.c_str(), "wx")) return std::fclose(file) == 0;
  if (errno == EEXIST) return false;
  throw Error(fmt::format("cannot write {}: {}", path.string(), std::generic_category().message(errno)));
}

UnusedPath::UnusedPath(const std::string& name, const std::string& ending) {
  std::filesystem::create_directories(std::filesystem::absolute(name).parent_path());
  for (int number = 1;; ++number) {
    path_ = numbered_path(name, number, ending);
    if (std::filesystem::exists(std::filesystem::symlink_status(path_))) continue;
    if (ending.empty() ? std::filesystem::create_directory(path_) : claim_file(path_)) return;
  }
}

UnusedPath::~UnusedPath() {
  std::error_code stays;
  if (std::filesystem::is_empty(path_, stays)) std::filesystem::remove(path_, stays);
}

}  // namespace effnet
