#include "effnet/tensor/io/files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>

#include "effnet/kernels/platform/error.h"

namespace effnet {
namespace {

constexpr std::string_view kTemporaryEnding = ".incomplete";

[[noreturn]] void fail_on_file(std::string_view action, const std::filesystem::path& path) {
  throw Error(fmt::format("cannot {} {}: {}", action, path.string(), std::generic_category().message(errno)));
}

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) fail_on_file("read", path);
  std::error_code unknown;  // as for a pipe
  const uintmax_t expected = std::filesystem::file_size(path, unknown);
  std::string bytes(unknown ? 4096 : expected + 1, '\0');
  size_t size = 0;
  while ((size += std::fread(&bytes[size], 1, bytes.size() - size, file.get())) == bytes.size()) bytes.resize(2 * size);
  if (std::ferror(file.get()) != 0) fail_on_file("read", path);
  bytes.resize(size);
  return bytes;
}

AtomicFile::AtomicFile(std::filesystem::path path)
    : path_(std::move(path)),
      temporary_(path_.parent_path() / fmt::format(".{:08x}{}", std::random_device()(), kTemporaryEnding)),
      descriptor_(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_on_file("write", path_);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ < 0) return;
  close(descriptor_);
  unlink(temporary_.c_str());
}

void AtomicFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_on_file("write", path_);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void AtomicFile::commit(Sync sync) {
  if ((sync == Sync::wait && fsync(descriptor_) != 0) || rename(temporary_.c_str(), path_.c_str()) != 0)
    fail_on_file("write", path_);
  close(descriptor_);
  descriptor_ = -1;
  if (sync == Sync::skip) return;
  const int folder = open((path_.parent_path() / ".").c_str(), O_RDONLY | O_CLOEXEC);
  if (folder < 0) return;  // the file is whole either way
  fsync(folder);
  close(folder);
}

bool AtomicFile::is_temporary(const std::filesystem::path& path) {
  return path.filename().string().starts_with('.') && path.extension() == kTemporaryEnding;
}

void write_file(const std::filesystem::path& path, std::string_view bytes, Sync sync) {
  AtomicFile file(path);
  file.append(bytes);
  file.commit(sync);
}

FileLock::FileLock(const std::filesystem::path& path, bool wait)
    : descriptor_(
          open(path.c_str(), O_CLOEXEC | (std::filesystem::is_directory(path) ? O_RDONLY : O_RDWR | O_CREAT), 0666)) {
  if (descriptor_ < 0) fail_on_file("lock", path);
  held_ = flock(descriptor_, wait ? LOCK_EX : LOCK_EX | LOCK_NB) == 0;
  if (!held_ && errno != EWOULDBLOCK) {
    close(descriptor_);
    fail_on_file("lock", path);
  }
}

FileLock::~FileLock() { close(descriptor_); }

}  // namespace effnet
