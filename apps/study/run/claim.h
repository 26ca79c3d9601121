// Taking a name in a folder so that no other process takes it too.
#pragma once

#include <filesystem>
#include <string>

namespace effnet {

// `name`, or name-2, name-3, ... for a higher number, with the ending.
std::filesystem::path numbered_path(const std::string& name, int number, const std::string& ending = "");

// Makes an empty file, unless something has that name already.
bool claim_file(const std::filesystem::path& path);

// The first numbered path that was free. It is removed again if it is still empty in the end.
class UnusedPath {
 public:
  // With an ending it is a file, and otherwise a folder.
  explicit UnusedPath(const std::string& name, const std::string& ending = "");
  ~UnusedPath();
  UnusedPath(const UnusedPath&) = delete;
  UnusedPath& operator=(const UnusedPath&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace effnet
