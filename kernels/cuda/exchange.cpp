// Sums across cards, by NCCL, on a stream of their own:
//
//   main stream       backward, late layers | backward, early layers | optimizer
//                                           \                       /
//   exchange stream                          sum of the late layers
//
// The fork and the join are events, so in a captured step they become edges of the graph.
#include "effnet/kernels/exchange.h"

#include "effnet/kernels/cuda/backend.h"
#include "effnet/kernels/cuda/gpu.h"
#include "effnet/kernels/error.h"

#ifdef EFFNET_NCCL
#include <nccl.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "effnet/kernels/cuda/nccl_library.h"

namespace effnet::kernels::cuda {
namespace {

#define EFFNET_FROM_NCCL(function) reinterpret_cast<decltype(&(function))>(find_in_nccl(#function))

class NcclExchange final : public Exchange {
 public:
  // The other cards wait for this one's part of a sum, so its stream has the high priority.
  NcclExchange(Gpu& gpu, const Peers& peers) : gpu_(gpu), stream_(gpu, Stream::Priority::high) {
    ncclUniqueId id{};
    if (peers.rank == 0) require(EFFNET_FROM_NCCL(ncclGetUniqueId)(&id), "start");
    peers.broadcast({id.internal, sizeof id.internal}).copy(id.internal, sizeof id.internal);
    require(EFFNET_FROM_NCCL(ncclCommInitRank)(&communicator_, peers.size, id, peers.rank),
            "connect the cards, of which each rank needs its own");
  }

  // After a failure the peers may never finish what has begun.
  ~NcclExchange() override {
    if (std::uncaught_exceptions() > 0) {
      abort_(communicator_);
    } else {
      gpu_.wait_quietly();
      destroy_(communicator_);
    }
  }
  NcclExchange(const NcclExchange&) = delete;
  NcclExchange& operator=(const NcclExchange&) = delete;

  void begin_sum(float* values, int64_t count) override {
    fork_.record(gpu_.stream);
    fork_.hold_back(stream_);
    require(all_reduce_(values, values, count, ncclFloat32, ncclSum, communicator_, stream_.for_other_work()), "sum");
    is_busy_ = true;
  }

  void join() override {
    if (!std::exchange(is_busy_, false)) return;
    done_.record(stream_);
    done_.hold_back(gpu_.stream);
    gpu_.stream.for_other_work();  // the next kernel must not start early
  }

 private:
  void require(ncclResult_t status, const std::string& action) const {
    if (status == ncclSuccess) return;
    throw Error("NCCL could not " + action + ": " + describe_(status) + ". NCCL_DEBUG=WARN makes it say more");
  }

  decltype(&ncclGetErrorString) describe_ = EFFNET_FROM_NCCL(ncclGetErrorString);
  decltype(&ncclAllReduce) all_reduce_ = EFFNET_FROM_NCCL(ncclAllReduce);
  decltype(&ncclCommDestroy) destroy_ = EFFNET_FROM_NCCL(ncclCommDestroy);
  decltype(&ncclCommAbort) abort_ = EFFNET_FROM_NCCL(ncclCommAbort);

  Gpu& gpu_;
  Stream stream_;
  Event fork_, done_;
  ncclComm_t communicator_ = nullptr;
  bool is_busy_ = false;
};

#undef EFFNET_FROM_NCCL

}  // namespace
}  // namespace effnet::kernels::cuda
#endif

namespace effnet::kernels {

std::unique_ptr<Exchange> open_nccl_exchange([[maybe_unused]] Backend& backend, [[maybe_unused]] const Peers& peers) {
#ifdef EFFNET_NCCL
  cuda::Gpu& gpu = cuda::gpu_of(backend);
  gpu.make_current();  // streams, events and communicators belong to the current card
  return std::make_unique<cuda::NcclExchange>(gpu, peers);
#else
  throw Error(
      "training on several GPUs needs NCCL, which this build left out (EFFNET_NCCL). Install it and build again");
#endif
}

int count_cuda_cards() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

}  // namespace effnet::kernels
