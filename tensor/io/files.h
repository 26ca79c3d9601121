// Reading and writing whole files. Errors name the file and the system's reason.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace effnet {

// Told how far a long job has come. May be empty. Calls never overlap.
using Progress = std::function<void(int64_t done, int64_t total)>;

std::string read_file(const std::filesystem::path& path);

// Whether a file must outlast a power cut. Waiting for the disk takes milliseconds, which many small files that can be
// made again are not worth.
enum class Sync : uint8_t { wait, skip };

// Writes under a temporary name, so that whatever happens `path` holds either its old content or all of the new.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  ~AtomicFile();  // without commit(), nothing is left
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void append(std::string_view bytes);
  // Syncs, renames and syncs the folder.
  void commit(Sync sync = Sync::wait);

  // Whether this is a temporary name, as a killed process leaves behind.
  static bool is_temporary(const std::filesystem::path& path);

 private:
  std::filesystem::path path_, temporary_;
  int descriptor_ = -1;
};

// Through an AtomicFile.
void write_file(const std::filesystem::path& path, std::string_view bytes, Sync sync = Sync::wait);

// Keeps other processes that ask for the same lock out, until it is destroyed or this process dies.
class FileLock {
 public:
  // `path` is a folder, or a file that is made if need be. Without `wait`, see held().
  FileLock(const std::filesystem::path& path, bool wait);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

  bool held() const { return held_; }

 private:
  int descriptor_ = -1;
  bool held_ = false;
};

}  // namespace effnet
