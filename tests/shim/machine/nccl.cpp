// Stands in for NCCL. The other ranks are imagined, and hold the same values as this one.
#include <nccl.h>

#include <string_view>

#include "effnet/kernels/cuda/nccl_library.h"
#include "effnet/tests/shim/machine/machine.h"
#include "effnet/tests/shim/machine/memory.h"

struct ShimCommunicator {
  int size, card;
};

namespace {

constexpr ncclUniqueId kOnlyId{"an id\0with a zero in it"};

}  // namespace

const char* ncclGetErrorString(ncclResult_t /*result*/) { return effnet::shim::machine().error.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = kOnlyId;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* communicator, int size, ncclUniqueId id, int rank) {
  if (std::string_view(id.internal, sizeof id) != std::string_view(kOnlyId.internal, sizeof id) || rank >= size) {
    effnet::shim::fail("the id is not rank 0's, or the rank is not in the job");
    return ncclInvalidUsage;
  }
  *communicator = new ShimCommunicator{size, effnet::shim::machine().current_card};
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) { return ncclCommDestroy(communicator); }

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t /*type*/, ncclRedOp_t /*operation*/,
                           ncclComm_t communicator, cudaStream_t stream) {
  namespace shim = effnet::shim;
  const auto sum = [=, size = static_cast<float>(communicator->size)] {
    for (size_t i = 0; i < count; ++i) static_cast<float*>(to)[i] = size * static_cast<const float*>(from)[i];
  };
  const bool is_valid = communicator->card == shim::machine().current_card &&
                        shim::memory().holds(from, count * sizeof(float)) &&
                        shim::memory().holds(to, count * sizeof(float));
  const cudaError_t status = is_valid ? shim::enqueue(stream, {.other = sum})
                                      : shim::fail("a sum leaves its allocation, or its communicator's card");
  return status == cudaSuccess ? ncclSuccess : ncclInvalidUsage;
}

void* effnet::kernels::cuda::find_in_nccl(const char* name) {
  const std::map<std::string_view, void*> functions{{"ncclGetErrorString", reinterpret_cast<void*>(ncclGetErrorString)},
                                                    {"ncclGetUniqueId", reinterpret_cast<void*>(ncclGetUniqueId)},
                                                    {"ncclCommInitRank", reinterpret_cast<void*>(ncclCommInitRank)},
                                                    {"ncclCommDestroy", reinterpret_cast<void*>(ncclCommDestroy)},
                                                    {"ncclCommAbort", reinterpret_cast<void*>(ncclCommAbort)},
                                                    {"ncclAllReduce", reinterpret_cast<void*>(ncclAllReduce)}};
  return functions.at(name);
}
