// Stands in for NCCL, in the mode in which no call blocks. The other ranks are imagined, and hold the same values as
// this one.
#ifdef EFFNET_NCCL
#include <nccl.h>

#include <cstring>
#include <utility>

#include "effnet/tests/simulator/runtime/libraries.h"
#include "effnet/tests/simulator/runtime/machine.h"
#include "effnet/tests/simulator/runtime/memory.h"

using namespace effnet::simulator;

struct ncclComm {
  int size, card;
  // What the latest call left to be done. Like NCCL's thread, this is over only after the caller has asked a few times.
  std::function<ncclResult_t()> unfinished;
  int questions = 0;

  ncclResult_t postpone(std::function<ncclResult_t()> rest) {
    if (unfinished) return fail("a call came while the previous one was in progress"), ncclInvalidUsage;
    unfinished = std::move(rest);
    questions = 0;
    return ncclInProgress;
  }
  bool has(Defect::Kind defect) const { return machine().cards[card].model.defect.kind == defect; }
};

constexpr ncclUniqueId kOnlyId{"an id\0with a zero in it"};

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error" : machine().error.c_str();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = kOnlyId;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  if (std::memcmp(id.internal, kOnlyId.internal, sizeof id) != 0 || rank >= size || config->blocking != 0) {
    return fail("the id is not rank 0's, the rank is not in the job, or calls may block"), ncclInvalidUsage;
  }
  *comm = new ncclComm{size, machine().current_card};
  return (*comm)->postpone([] { return ncclSuccess; });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = comm->has(Defect::Kind::link_breaks) ? ncclRemoteError : ncclSuccess;
  if (!comm->unfinished) return ncclSuccess;
  *state = ++comm->questions < 3 ? ncclInProgress : std::exchange(comm->unfinished, {})();
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return comm->postpone([] { return ncclSuccess; });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  abort_stalled_work();
  return ncclCommDestroy(comm);
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t /*type*/, ncclRedOp_t /*operation*/,
                           ncclComm_t comm, cudaStream_t stream) {
  const size_t bytes = count * sizeof(float);
  if (comm->card != machine().current_card || !memory().holds(from, bytes) || !memory().holds(to, bytes)) {
    return fail("a sum leaves its allocation, or its communicator's card"), ncclInvalidUsage;
  }
  const auto sum = [=, size = static_cast<float>(comm->size)](Footprint& footprint) {
    for (size_t i = 0; i < count; ++i) static_cast<float*>(to)[i] = size * static_cast<const float*>(from)[i];
    footprint.all.read.add(from, bytes);
    footprint.all.written.add(to, bytes);
  };
  const Work work{.kind = Work::Kind::library,
                  .call = __func__,
                  .run = sum,
                  .stalls = comm->has(Defect::Kind::link_breaks) || comm->has(Defect::Kind::link_hangs)};
  return comm->postpone([=] { return enqueue(stream, work) == cudaSuccess ? ncclSuccess : ncclInvalidUsage; });
}

const StandIn nccl_stand_in(effnet::kernels::cuda::Nvidia::nccl,
                            {EFFNET_OFFER(ncclGetErrorString), EFFNET_OFFER(ncclGetUniqueId),
                             EFFNET_OFFER(ncclCommInitRankConfig), EFFNET_OFFER(ncclCommGetAsyncError),
                             EFFNET_OFFER(ncclCommFinalize), EFFNET_OFFER(ncclCommDestroy), EFFNET_OFFER(ncclCommAbort),
                             EFFNET_OFFER(ncclAllReduce)});
#endif
