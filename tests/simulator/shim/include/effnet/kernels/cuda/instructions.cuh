// Hides kernels/cuda/instructions.cuh, which says what these are for. machine/instructions.cpp says what they do.
#pragma once

#include <bit>
#include <type_traits>

#include "effnet/kernels/cuda/types.cuh"

namespace effnet::shim {

uint64_t shuffle_bits(uint64_t bits, int source);
int lane();
void wait_for_copies(int pending);

// Where shared address 0 lies for the block that is running.
extern std::byte* shared_origin;

}  // namespace effnet::shim

namespace effnet::kernels::cuda {

void sync_block();
void sync_warp();

template <class T>
T shuffle(T value, int lane) {
  static_assert(std::is_arithmetic_v<T>);
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  return std::bit_cast<T>(static_cast<Bits>(shim::shuffle_bits(std::bit_cast<Bits>(value), lane & (kWarpLanes - 1))));
}
template <class T>
T shuffle_xor(T value, int lane_mask) {
  return shuffle(value, shim::lane() ^ lane_mask);
}
template <class T>
T shuffle_by(T value, int distance) {
  const int source = shim::lane() + distance;
  return shuffle(value, source >= 0 && source < kWarpLanes ? source : shim::lane());
}

inline int opaque(int value) { return value; }
template <class T>
T pinned(T value) {
  return shuffle(value, threadIdx.x % kWarpLanes);
}
inline int warp_uniform(int value) { return shuffle(value, 0); }

void wait_for_previous_kernel();
inline void let_next_kernel_start() {}

template <class T>
T* offset(T* pointer, int count, int pitch) {
  return pointer + int64_t{count * int{sizeof(T)}} / int{sizeof(T)} * pitch;
}
inline void prefetch_to_l2(const void* /*address*/) {}
inline void prefetch_if(bool /*condition*/, const void* /*address*/) {}

void store_if(bool condition, void* to, uint16_t value);
void store_if(bool condition, void* to, uint32_t value);
void store_if(bool condition, void* to, uint2 value);
void store_if(bool condition, void* to, uint4 value);
template <bool kStreamed = false>
void load_if(bool condition, uint4& to, const void* from);

SharedAddress shared_memory();
template <class T>
T& shared(SharedAddress address) {
  return *reinterpret_cast<T*>(shim::shared_origin + address);
}
inline SharedAddress shared_address(const void* pointer) {
  return static_cast<const std::byte*>(pointer) - shim::shared_origin;
}

void copy_async(SharedAddress to, const void* from, bool valid, bool wanted = true);
void commit_copies();
template <int kPending>
void wait_for_copies() {
  shim::wait_for_copies(kPending);
}

Fragment load_matrices(SharedAddress row);
Fragment load_matrices_transposed(SharedAddress row);
uint2 load_two_matrices(SharedAddress row);
uint32_t transpose_8x8(uint32_t pair);
void store_matrices_transposed(SharedAddress row, const Fragment& f);
template <class T = bf16>
void mma_16x8x16(float* d, const Fragment& a, uint32_t b0, uint32_t b1);

float fast_tanh(float x);
inline float float_from_bits(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }
template <class T = bf16>
uint32_t pack_pair(float first, float second);
float2 floats_of_halves(uint32_t pair);
uint32_t fma_halves(uint32_t a, uint32_t b, uint32_t c);
uint32_t multiply_halves(uint32_t a, uint32_t b);

}  // namespace effnet::kernels::cuda
