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
#include "effnet/kernels/platform/error.h"

#ifdef EFFNET_NCCL
#include <nccl.h>

#include <array>
#include <chrono>
#include <cmath>
#include <exception>
#include <thread>
#include <utility>

#include "effnet/kernels/cuda/libraries.h"

namespace effnet::kernels::cuda {
namespace {

// A sum whose peer or link has failed never ends, and NCCL tells only those who ask. So no call here blocks, and
// wherever the host would wait for the card it polls the card and NCCL in turn.
class NcclExchange final : public Exchange, Watchdog {
 public:
  // The other cards wait for this one's part of a sum, so its stream has the high priority.
  NcclExchange(Gpu& gpu, const Peers& peers)
      : gpu_(gpu), stream_(gpu, Stream::Priority::high), patience_(peers.patience_seconds) {
    ncclUniqueId id{};
    if (peers.rank == 0) require(EFFNET_NVIDIA(nccl, ncclGetUniqueId)(&id), "start");
    peers.broadcast({id.internal, sizeof id.internal}).copy(id.internal, sizeof id.internal);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t communicator = nullptr;
    const ncclResult_t status =
        EFFNET_NVIDIA(nccl, ncclCommInitRankConfig)(&communicator, peers.size, id, peers.rank, &config);
    communicator_.reset(communicator);
    finish_call(status, "connect the cards, of which each rank needs its own");
    gpu_.watchdog = this;
  }

  // After a failure the peers may never finish what has begun, and the communicator is aborted.
  ~NcclExchange() override {
    gpu_.watchdog = nullptr;
    if (std::uncaught_exceptions() > 0) return;
    try {
      gpu_.make_current();
      NcclExchange::wait_for_work();
      finish_call(EFFNET_NVIDIA(nccl, ncclCommFinalize)(communicator_.get()), "finish");
      EFFNET_NVIDIA(nccl, ncclCommDestroy)(communicator_.release());
    } catch (const Error&) {
    }
  }
  NcclExchange(const NcclExchange&) = delete;
  NcclExchange& operator=(const NcclExchange&) = delete;

  void begin_sum(float* values, int64_t count) override {
    fork_.record(gpu_.stream);
    fork_.hold_back(stream_);
    finish_call(all_reduce_(values, values, count, ncclFloat32, ncclSum, communicator_.get(), stream_.for_other_work()),
                "sum");
    is_busy_ = true;
  }

  void join() override {
    if (!std::exchange(is_busy_, false)) return;
    done_.record(stream_);
    done_.hold_back(gpu_.stream);
    gpu_.stream.for_other_work();  // the next kernel must not start early
    if (!gpu_.is_capturing()) watch(done_);
  }

 private:
  void wait_for_work() override {
    for (Stream* stream : {&stream_, &gpu_.stream}) {
      idle_.record(*stream);
      watch(idle_);
    }
  }

  // The card always has the latest replay to go on with.
  void after_replay() override {
    replayed_[turn_].record(gpu_.stream);
    watch(replayed_[turn_ ^= 1]);
  }

  void watch(const Event& event) {
    poll("sum", [&](ncclResult_t /*state*/) { return event.has_passed(); });
  }

  // A call may return before it has connected, or has put its work on the stream.
  void finish_call(ncclResult_t status, const std::string& action) {
    if (status != ncclInProgress) return require(status, action);
    poll(action, [](ncclResult_t state) { return state == ncclSuccess; });
  }

  template <class IsDone>
  void poll(const std::string& action, const IsDone& is_done) {
    using namespace std::chrono_literals;
    for (const auto start = std::chrono::steady_clock::now(); failure_.empty();) {
      ncclResult_t state = ncclSuccess;
      require(state_of_(communicator_.get(), &state), action);
      if (state != ncclInProgress) require(state, action);
      if (is_done(state)) return;
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited > patience_)
        fail(action, "no answer in " + std::to_string(std::lround(patience_.count())) + " seconds");
      waited < 1s ? std::this_thread::yield() : std::this_thread::sleep_for(1ms);
    }
    throw Error(failure_);
  }

  void require(ncclResult_t status, const std::string& action) {
    if (status != ncclSuccess) fail(action, describe_(status));
  }

  [[noreturn]] void fail(const std::string& action, const std::string& why) {
    failure_ = "NCCL could not " + action + ": " + why +
               ". Check the other ranks and the links between them; NCCL_DEBUG=WARN makes it say more";
    throw Error(failure_);
  }

  decltype(&ncclGetErrorString) describe_ = EFFNET_NVIDIA(nccl, ncclGetErrorString);
  decltype(&ncclCommGetAsyncError) state_of_ = EFFNET_NVIDIA(nccl, ncclCommGetAsyncError);
  decltype(&ncclAllReduce) all_reduce_ = EFFNET_NVIDIA(nccl, ncclAllReduce);

  Gpu& gpu_;
  Stream stream_;
  std::chrono::duration<double> patience_;
  Event fork_, done_, idle_;
  std::array<Event, 2> replayed_;
  int turn_ = 0;
  std::unique_ptr<std::remove_pointer_t<ncclComm_t>, decltype(&ncclCommAbort)> communicator_{
      nullptr, EFFNET_NVIDIA(nccl, ncclCommAbort)};
  bool is_busy_ = false;
  std::string failure_;  // once there is one, every wait repeats it
};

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
