#include "effnet/kernels/cuda/libraries.h"

#include <cublas_v2.h>
#ifdef EFFNET_CUDNN
#include <cudnn_version.h>
#endif
#ifdef EFFNET_NCCL
#include <nccl.h>
#endif

#include "effnet/kernels/platform/library.h"

namespace effnet::kernels::cuda {
namespace {

// Of the major version whose headers this build has seen.
Library file_of(Nvidia library) {
  const auto versioned = [](const std::string& name, int major) { return name + ".so." + std::to_string(major); };
  switch (library) {
    case Nvidia::cublas: return {"cuBLAS", versioned("libcublas", CUBLAS_VER_MAJOR), EFFNET_TOOLKIT_LIBRARIES};
    case Nvidia::cublas_lt: return {"cuBLAS", versioned("libcublasLt", CUBLAS_VER_MAJOR), EFFNET_TOOLKIT_LIBRARIES};
#ifdef EFFNET_CUDNN
    case Nvidia::cudnn: return {"cuDNN", versioned("libcudnn", CUDNN_MAJOR), EFFNET_CUDNN_LIBRARIES};
#endif
#ifdef EFFNET_NCCL
    case Nvidia::nccl: return {"NCCL", versioned("libnccl", NCCL_MAJOR), EFFNET_NCCL_LIBRARIES};
#endif
    default: throw Error("a library was asked for that this build left out");
  }
}

}  // namespace

bool is_installed(Nvidia library) { return file_of(library).open() != nullptr; }

void* find_in(Nvidia library, const char* function) { return file_of(library).find(function); }

}  // namespace effnet::kernels::cuda
