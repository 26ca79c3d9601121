// Finds out whether a card can be used, and if not, what to tell the user.
#include "effnet/kernels/cuda/gpu.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/kernels/platform/system.h"

namespace effnet::kernels::cuda {
namespace {

constexpr int kOldestCapability = 75;

// Never launched. It is compiled like the plain kernels, so it tells what they were compiled for.
__global__ void probe() {}

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

int driver_version() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

Error driver_is_too_old() {
  return Error("the NVIDIA driver supports CUDA " + version_text(driver_version()) + ", but this build needs CUDA " +
               version_text(CUDART_VERSION) + ". Update the driver, or build again with an older CUDA Toolkit");
}

std::string identity_of(const cudaDeviceProp& properties) {
  std::string uuid;
  for (const char byte : properties.uuid.bytes)
    uuid += {"0123456789abcdef"[byte >> 4 & 15], "0123456789abcdef"[byte & 15]};
  const std::string release = nvidia_driver_release();
  return "UUID " + uuid + ", driver " + (release.empty() ? "" : release + " ") + "for CUDA " +
         version_text(driver_version()) + ", runtime " + version_text(CUDART_VERSION);
}

int count_cards() {
  if (driver_version() == 0) throw NoCard("there is no NVIDIA driver. If this machine has an NVIDIA card, install one");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) throw driver_is_too_old();
  if (status == cudaErrorNoDevice) {
    throw NoCard("the NVIDIA driver finds no card. Check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  check(status, "start");
  return count;
}

}  // namespace

int compiled_architecture(const void* kernel) {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, kernel);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
      status == cudaErrorUnsupportedPtxVersion) {
    cudaGetLastError();
    return 0;
  }
  check(status, "load the kernels");
  return attributes.ptxVersion;
}

Card open_card(int ordinal) {
  const int count = count_cards();
  if (ordinal < 0 || ordinal >= count) {
    throw Error("there is no card " + std::to_string(ordinal) + ". The NVIDIA driver finds " + std::to_string(count) +
                ", numbered from 0");
  }
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "describe the card");
  Card card{.name = properties.name,
            .capability = 10 * properties.major + properties.minor,
            .multiprocessors = properties.multiProcessorCount,
            .shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin),
            .l2_bytes = properties.l2CacheSize,
            .driver = driver_version(),
            .identity = identity_of(properties)};
  if (card.capability < kOldestCapability) {
    throw Error("the " + card.name + " (sm_" + std::to_string(card.capability) +
                ") is too old: effnet needs sm_75 (Turing) or newer. Use the CPU");
  }
  check(cudaSetDevice(ordinal), "open the card");
  card.architecture = compiled_architecture(reinterpret_cast<const void*>(probe));
  if (card.architecture == 0) {
    const std::string capability = std::to_string(card.capability);
    throw Error("this build has no code for the " + card.name + " (sm_" + capability +
                "). Build again with -DCMAKE_CUDA_ARCHITECTURES=" + capability);
  }
  return card;
}

}  // namespace effnet::kernels::cuda
