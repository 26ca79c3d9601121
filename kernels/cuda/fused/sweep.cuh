// The thread mapping of the element-wise passes over a [samples][pixels][channels] tensor of real16.
//
// The grid is (slice of channels, run of pixels, sample), about one wave of blocks. A thread owns 8 channels, which is
// one 16-byte load, and steps down its block's pixels; so its constants and sums stay in registers.
#pragma once

#include <algorithm>

#include "effnet/kernels/cuda/fused/sums.h"
#include "effnet/kernels/cuda/fused/values.cuh"

namespace effnet::kernels::cuda::fused {

constexpr int kSweepThreads = 256, kSweepBlocks = 4;  // blocks on a multiprocessor

// A pass that reads what the previous one has just read goes backwards, and starts with what is still in L2.
enum class Direction : uint8_t { forwards, backwards };

struct Sweep : Extent {
  int threads, across, down;  // of a block: in all, side by side, and pixels taken at once
  int slices, runs, run_pixels;

  Sweep(const Card& card, Extent extent) : Extent(extent) {
    const int groups = channels / 8;
    // Equal slices of at most a warp, which start on 32-byte sectors.
    across = groups <= kWarpLanes ? groups : round_up(ceil_div(groups, ceil_div(groups, kWarpLanes)), 2);
    slices = ceil_div(groups, across);
    // With more slices and samples than there is room for full blocks, smaller blocks still make it one wave.
    const int room = kSweepBlocks * kSweepThreads / ceil_div(slices * samples, card.multiprocessors);
    threads = std::clamp(room / kWarpLanes * kWarpLanes, 2 * kWarpLanes, int{kSweepThreads});
    down = threads / across;
    const int wanted_runs = std::max(1, kSweepBlocks * card.multiprocessors / (slices * samples));
    run_pixels = std::max(2 * down, ceil_div(pixels, wanted_runs));
    runs = ceil_div(pixels, run_pixels);
  }

  // For a kernel that calls write_sums() with kSums sums.
  template <int kSums = 0, class Kernel, class... Arguments>
  void launch(Gpu& gpu, Kernel kernel, const Arguments&... arguments) const {
    gpu.launch(kernel, dim3(slices, runs, samples), threads, sizeof(Eight) * kSums * threads, *this, arguments...);
  }

  EFFNET_DEVICE int sample() const { return blockIdx.z; }

  // This thread's share of an array with a value for each channel.
  EFFNET_DEVICE Eight constants(const float* per_channel) const { return read<Eight>(per_channel + channel()); }

  // Calls body(offset, values) for each of this thread's pixels, with the loads of kBatch pixels in flight.
  template <int kBatch, Direction kDirection = Direction::forwards, int kInputs, class Body>
  EFFNET_DEVICE void for_each_pixel(const void* const (&inputs)[kInputs], Body body) const {
    constexpr bool kBackwards = kDirection == Direction::backwards;
    const int row = threadIdx.x / across, begin = blockIdx.y * run_pixels, count = min(run_pixels, pixels - begin);
    if (row >= down || unclamped_channel() >= channels) return;
    const unsigned step = (kBackwards ? -down : down) * channels;
    const unsigned first_pixel = sample() * pixels + begin + (kBackwards ? count - 1 - row : row);
    unsigned at = first_pixel * channels + channel();
    for (int left = count - row; left > 0; left -= kBatch * down, at += kBatch * step) {
      uint4 loaded[kBatch][kInputs];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
#pragma unroll
        for (int k = 0; k < kInputs; ++k) {
          loaded[i][k] =
              i * down < left ? read<uint4>(static_cast<const real16*>(inputs[k]) + (at + i * step)) : uint4{};
        }
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        Eight values[kInputs];
#pragma unroll
        for (int k = 0; k < kInputs; ++k) values[k] = unpack_eight(loaded[i][k]);
        if (i * down < left) body(at + i * step, values);
      }
    }
  }

  EFFNET_DEVICE static void store(const View& tensor, unsigned at, const Eight& values) {
    write(static_cast<real16*>(tensor.data) + at, pack_eight(values));
  }

  // Adds the block's threads in order, and writes factor * total to parts[run][sample][kSums][channels].
  template <int kSums>
  EFFNET_DEVICE void write_sums(const Eight (&sums)[kSums], float factor, float* parts) const {
#pragma unroll
    for (int s = 0; s < kSums; ++s) shared_array<Eight>()[s * threads + threadIdx.x] = sums[s];
    sync_block();
    const int width = 8 * across;
    for (int i = threadIdx.x; i < kSums * width; i += threads) {
      const int s = i / width, c = blockIdx.x * width + i % width;
      const float* const column = shared_array<float>() + s * threads * 8 + i % width;
      float total = 0;
#pragma unroll 8
      for (int row = 0; row < down; ++row) total += column[row * width];
      if (c < channels) parts[((blockIdx.y * samples + sample()) * kSums + s) * channels + c] = factor * total;
    }
  }

 private:
  EFFNET_DEVICE int unclamped_channel() const { return 8 * (blockIdx.x * across + threadIdx.x % across); }
  EFFNET_DEVICE int channel() const { return min(unclamped_channel(), channels - 8); }
};

}  // namespace effnet::kernels::cuda::fused
