// Any bytes are either refused with an Error, or give tensors of at most twice the file's size.
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "effnet/kernels/platform/error.h"
#include "effnet/tensor/io/safetensors.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto path = std::filesystem::temp_directory_path() / ("effnet-fuzz-" + std::to_string(getpid()));
  std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(data), static_cast<std::streamsize>(size));
  try {
    size_t bytes = 0;
    for (const auto& [name, tensor] : effnet::SafetensorsFile(path).read_all()) bytes += tensor.bytes();
    if (bytes > 2 * size) std::abort();
  } catch (const effnet::Error&) {
  }
  std::filesystem::remove(path);
  return 0;
}
