// Whole layers for inference in fp16, for sm_80 and newer.
#pragma once

#include <memory>

#include "effnet/kernels/cuda/uploader.h"
#include "effnet/kernels/folded.h"

namespace effnet::kernels::cuda {

// The result must outlive neither argument.
std::unique_ptr<FoldedKernels> make_folded_kernels(Gpu& gpu, Uploader& uploader);

}  // namespace effnet::kernels::cuda
