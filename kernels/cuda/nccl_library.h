// NCCL is loaded only when a job has several cards.
#pragma once

namespace effnet::kernels::cuda {

// A function of the library. Throws an Error if either is missing.
void* find_in_nccl(const char* name);

}  // namespace effnet::kernels::cuda
