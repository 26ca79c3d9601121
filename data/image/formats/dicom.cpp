// DICOM is decoded by another program (data/image/dicom/main.cpp says why). This is the side that asks.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <mutex>
#include <optional>
#include <system_error>
#include <utility>

#include "effnet/data/dataset/names.h"
#include "effnet/data/dataset/patients.h"
#include "effnet/data/dataset/text.h"
#include "effnet/data/image/dicom/protocol.h"
#include "effnet/data/image/dicom/tags.h"
#include "effnet/data/image/formats/formats.h"
#include "effnet/kernels/platform/system.h"

#ifdef EFFNET_DICOM

extern char** environ;

namespace effnet {
namespace {

// It lies beside the file that holds this code, which is the command or the shared library.
std::string dicom_program() {
  std::string program = std::filesystem::path(code_file()).replace_filename("effnet-dicom");
  if (program.starts_with('/') && access(program.c_str(), X_OK) == 0) return program;
  throw Error("reading DICOM needs the program " + program + ", which is missing. Install effnet again");
}

using Wish = dicom::Request::Wish;

class DicomProcess {
 public:
  DicomProcess() {
    std::string program = dicom_program();
    // Until they are marked, the ends would leak into a process that another thread starts.
    static std::mutex starting;
    const std::lock_guard lock(starting);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) fail_to_start(errno);
    for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    char* arguments[] = {program.data(), nullptr};
    const int failure = posix_spawn(&process_, program.c_str(), &files, nullptr, arguments, environ);
    posix_spawn_file_actions_destroy(&files);
    close(ends[1]);
    socket_ = ends[0];
    if (failure != 0) {
      close(socket_);
      fail_to_start(failure);
    }
  }
  ~DicomProcess() {
    if (socket_ >= 0) is_inherited() ? close(socket_) : end();
  }
  DicomProcess(const DicomProcess&) = delete;
  DicomProcess& operator=(const DicomProcess&) = delete;

  // Returns its exit status, or -1 if a signal has killed it.
  int end() {
    shutdown(socket_, SHUT_RDWR);
    close(std::exchange(socket_, -1));
    int status = 0;
    return waitpid(process_, &status, 0) == process_ && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  // After fork(). Two that shared one process would get each other's answers.
  bool is_inherited() const { return getpid() != owner_; }

  // False if the process died.
  bool ask(std::string_view file, Wish wish, Image& image, std::string& text) const {
    const dicom::Request request{file.size(), wish};
    dicom::Reply reply;
    if (!dicom::send_all(socket_, &request, sizeof request) || !dicom::send_all(socket_, file.data(), file.size()) ||
        !dicom::receive_all(socket_, &reply, sizeof reply)) {
      return false;
    }
    text.resize(reply.text_bytes);
    image = Image::black(reply.height, reply.width, reply.channels);
    return dicom::receive_all(socket_, text.data(), text.size()) &&
           dicom::receive_all(socket_, image.pixels.data(), image.pixels.size());
  }

 private:
  [[noreturn]] static void fail_to_start(int reason) {
    throw Error("cannot start effnet-dicom: " + std::generic_category().message(reason));
  }

  pid_t process_ = 0, owner_ = getpid();
  int socket_ = -1;
};

// False if the file killed the process.
bool ask_process(std::string_view file, Wish wish, Image& image, std::string& text) {
  // Starting one costs more than most files do, so each thread keeps its own.
  thread_local std::optional<DicomProcess> process;
  if (!process || process->is_inherited()) process.emplace();
  if (process->ask(file, wish, image, text)) return true;
  constexpr int kLoaderFailed = 127;
  const int status = process->end();
  process.reset();
  if (status == kLoaderFailed) {
    throw Error("reading DICOM needs a system library that is missing. Run " + dicom_program() + " to see which");
  }
  return false;
}

}  // namespace

bool reads_dicom() { return true; }

std::vector<std::string> formats::dicom_tags(std::string_view start) {
  Image none;
  std::string lines;
  if (!ask_process(start, Wish::tags, none, lines)) return {};
  std::vector<std::string> values = text::split(lines, "\n");
  values.pop_back();
  if (values.size() != dicom::kTags.size() || values.back().empty()) return {};
  for (std::string& value : values) value.resize(utf8_length(value));
  return values;
}

DecodedImage formats::decode_dicom(std::string_view bytes) {
  Image image;
  std::string text;
  if (!ask_process(bytes, Wish::pixels, image, text)) throw Error("the DICOM is cut short or damaged");
  if (image.pixels.empty()) throw Error(text);
  return {.image = collect_rows(image.pixels.data(), image.height, image.width, image.channels),
          .patient = patient_key(text)};
}

}  // namespace effnet

#else

bool effnet::reads_dicom() { return false; }

std::vector<std::string> effnet::formats::dicom_tags(std::string_view /*start*/) { return {}; }

effnet::DecodedImage effnet::formats::decode_dicom(std::string_view /*bytes*/) {
  throw Error(
      "it is a DICOM file, and this effnet was built without them. Install GDCM and build with EFFNET_DICOM=ON");
}

#endif
