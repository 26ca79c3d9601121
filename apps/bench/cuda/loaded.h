// What the rivals' code shares: the stream that a library works in, and ownership of its objects.
#pragma once

#include <memory>
#include <type_traits>

#include "effnet/kernels/cuda/backend.h"
#include "effnet/kernels/cuda/gpu.h"
#include "effnet/kernels/cuda/libraries.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/tensor/device.h"

namespace effnet::bench {

template <class Handle>
using Shared = std::shared_ptr<std::remove_pointer_t<Handle>>;

// Ask for it before each call of a library, so that effnet's next kernel does not overlap the library's.
inline cudaStream_t stream_of(Device card) { return kernels::cuda::gpu_of(card.backend()).stream.for_other_work(); }

}  // namespace effnet::bench
