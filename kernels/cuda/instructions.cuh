// Every special instruction that the kernels use, behind one small wrapper each. Kernels include hardware.cuh.
// The host shim (tests/simulator/shim) replaces this header with one for the host compiler.
#pragma once

#include "effnet/kernels/cuda/types.cuh"

namespace effnet::kernels::cuda {

// ---- Threads

EFFNET_DEVICE void sync_block() { __syncthreads(); }
EFFNET_DEVICE void sync_warp() { __syncwarp(); }

// The value of another lane. The whole warp must call these. A lane that looks past the warp's end gets its own.
template <class T>
EFFNET_DEVICE T shuffle(T value, int lane) {
  return __shfl_sync(~0U, value, lane);
}
template <class T>
EFFNET_DEVICE T shuffle_xor(T value, int lane_mask) {
  return __shfl_xor_sync(~0U, value, lane_mask);
}
template <class T>
EFFNET_DEVICE T shuffle_by(T value, int distance) {
  return distance > 0 ? __shfl_down_sync(~0U, value, distance) : __shfl_up_sync(~0U, value, -distance);
}

// ---- Hints to the compiler. Each returns its argument.

// Hides where the value came from, so that it stays in a register and is not worked out again in every iteration.
EFFNET_DEVICE int opaque(int value) {
  asm("mov.b32 %0, %0;" : "+r"(value));
  return value;
}
// The same, but the assembler cannot see through it either. The whole warp must call it, in a block of one dimension.
template <class T>
EFFNET_DEVICE T pinned(T value) {
  return shuffle(value, threadIdx.x % kWarpLanes);
}
// For a value that is equal across the warp: what is derived from it then lives in uniform registers.
EFFNET_DEVICE int warp_uniform(int value) { return shuffle(value, 0); }

// ---- Overlapped launches (sm_90). Kernels call begin_dependent_work().

EFFNET_DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
EFFNET_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// ---- Global memory

// pointer + count * pitch in 64 bits, in fewer instructions than the plain expression compiles to.
template <class T>
EFFNET_DEVICE T* offset(T* pointer, int count, int pitch) {
  T* result;
  asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(result) : "r"(pitch), "r"(count * int{sizeof(T)}), "l"(pointer));
  return result;
}

EFFNET_DEVICE void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }
EFFNET_DEVICE void prefetch_if(bool condition, const void* address) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p prefetch.global.L2 [%1]; }" ::"r"(int{condition}),
               "l"(address));
}

// Predicated stores: written as an `if`, each would become a branch that splits the arithmetic around it. Only the
// widest keeps its place among the thread's other accesses, so a kernel must not read back what the others write.
EFFNET_DEVICE void store_if(bool condition, void* to, uint16_t value) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b16 [%1], %2; }" ::"r"(int{condition}), "l"(to),
               "h"(value));
}
EFFNET_DEVICE void store_if(bool condition, void* to, uint32_t value) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"(int{condition}), "l"(to),
               "r"(value));
}
EFFNET_DEVICE void store_if(bool condition, void* to, uint2 value) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.b32 [%1], {%2,%3}; }" ::"r"(int{condition}),
               "l"(to), "r"(value.x), "r"(value.y));
}
EFFNET_DEVICE void store_if(bool condition, void* to, uint4 value) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2,%3,%4,%5}; }" ::"r"(int{condition}),
               "l"(to), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
               : "memory");
}

// if (condition) to = *from, without a branch; L2 fetches the rest of the 128-byte line. The caches give up what was
// streamed before anything else.
template <bool kStreamed = false>
EFFNET_DEVICE void load_if(bool condition, uint4& to, const void* from) {
  if constexpr (kStreamed) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %4, 0; @p ld.global.cs.L2::128B.v4.b32 {%0,%1,%2,%3}, [%5]; }"
                 : "+r"(to.x), "+r"(to.y), "+r"(to.z), "+r"(to.w)
                 : "r"(int{condition}), "l"(from));
  } else {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %4, 0; @p ld.global.L2::128B.v4.b32 {%0,%1,%2,%3}, [%5]; }"
                 : "+r"(to.x), "+r"(to.y), "+r"(to.z), "+r"(to.w)
                 : "r"(int{condition}), "l"(from));
  }
}

// ---- Shared memory. All of it is dynamic: no kernel declares a __shared__ variable.

// Where the block's share starts: at a multiple of 128.
EFFNET_DEVICE SharedAddress shared_memory() {
  extern __shared__ __align__(128) unsigned char block_shared_bytes[];
  return static_cast<SharedAddress>(__cvta_generic_to_shared(block_shared_bytes));
}
template <class T>
EFFNET_DEVICE T& shared(SharedAddress address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}
EFFNET_DEVICE SharedAddress shared_address(const void* pointer) {
  return static_cast<SharedAddress>(__cvta_generic_to_shared(pointer));
}

// If `wanted`, starts a 16-byte copy from global to shared memory. If not `valid`, it writes zeros and reads nothing.
// On Turing the bytes pass through registers, and the copy is finished when this returns.
EFFNET_DEVICE void copy_async(SharedAddress to, const void* from, bool valid, bool wanted = true) {
  if constexpr (kIsTuring) {
    uint4 bytes = {};
    load_if(valid && wanted, bytes, from);
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.shared.v4.b32 [%1], {%2,%3,%4,%5}; }" ::"r"(int{wanted}),
                 "r"(to), "r"(bytes.x), "r"(bytes.y), "r"(bytes.z), "r"(bytes.w)
                 : "memory");
  } else {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; }"
                 :
                 : "r"(to), "l"(from), "r"(valid ? 16 : 0), "r"(int{wanted})
                 : "memory");
  }
}
// Closes the group of copies that this thread has started since its last commit.
EFFNET_DEVICE void commit_copies() {
  if constexpr (!kIsTuring) asm volatile("cp.async.commit_group;" ::: "memory");
}
// Waits until at most kPending of this thread's groups are unfinished.
template <int kPending>
EFFNET_DEVICE void wait_for_copies() {
  if constexpr (!kIsTuring) asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// ---- Tensor cores. The whole warp must call these.

// Lane l passes the address of row l % 8 of matrix l / 8.
EFFNET_DEVICE Fragment load_matrices(SharedAddress row) {
  Fragment f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(f.pair[0]), "=r"(f.pair[1]), "=r"(f.pair[2]), "=r"(f.pair[3])
               : "r"(row)
               : "memory");
  return f;
}
EFFNET_DEVICE Fragment load_matrices_transposed(SharedAddress row) {
  Fragment f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(f.pair[0]), "=r"(f.pair[1]), "=r"(f.pair[2]), "=r"(f.pair[3])
               : "r"(row)
               : "memory");
  return f;
}
// The first half of load_matrices: only the addresses of lanes 0 to 15 count, but on Turing all must be valid.
EFFNET_DEVICE uint2 load_two_matrices(SharedAddress row) {
  uint2 pairs;
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
               : "=r"(pairs.x), "=r"(pairs.y)
               : "r"(row)
               : "memory");
  return pairs;
}

// Transposes one matrix of a fragment.
EFFNET_DEVICE uint32_t transpose_8x8(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// The inverse of load_matrices_transposed.
EFFNET_DEVICE void store_matrices_transposed(SharedAddress row, const Fragment& f) {
#if __CUDA_ARCH__ >= 900
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(row), "r"(f.pair[0]),
               "r"(f.pair[1]), "r"(f.pair[2]), "r"(f.pair[3])
               : "memory");
#else
  const int lane = threadIdx.x % kWarpLanes;
  __syncwarp();  // unlike stmatrix, these stores need not wait for other lanes to have read the same place
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const SharedAddress address = shuffle(row, 8 * i + lane / 4) + 4 * (lane % 4);
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(transpose_8x8(f.pair[i])) : "memory");
  }
#endif
}

// d[16][8] += a[16][16] b[16][8], summed in fp32. The matrices of `a` go down first; b0 and b1 are the upper and lower
// half of b, each transposed. d[0], d[1] lie where a.pair[0] does, and d[2], d[3] eight rows below.
template <class T = bf16>
EFFNET_DEVICE void mma_16x8x16(float* d, const Fragment& a, uint32_t b0, uint32_t b1) {
#define EFFNET_MMA(type)                                           \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])             \
      : "r"(a.pair[0]), "r"(a.pair[1]), "r"(a.pair[2]), "r"(a.pair[3]), "r"(b0), "r"(b1))
  if constexpr (kIsTuring) {  // two products of half the depth
    static_assert(!kIsBf16<T>);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
          : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
          : "r"(a.pair[2 * half]), "r"(a.pair[2 * half + 1]), "r"(half == 0 ? b0 : b1));
    }
  } else if constexpr (kIsBf16<T>) {
    EFFNET_MMA("bf16");
  } else {
    EFFNET_MMA("f16");
  }
#undef EFFNET_MMA
}

// ---- Arithmetic

// One special-function instruction, with a relative error of about 2^-11.
EFFNET_DEVICE float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

EFFNET_DEVICE float float_from_bits(uint32_t bits) { return __uint_as_float(bits); }
EFFNET_DEVICE uint32_t bits_of(float value) { return __float_as_uint(value); }

// Rounds two floats to the nearest even bf16 or f16. What f16 cannot hold becomes infinite.
template <class T = bf16>
EFFNET_DEVICE uint32_t pack_pair(float first, float second) {
  uint32_t pair;
#if __CUDA_ARCH__ >= 800
  if constexpr (kIsBf16<T>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
#else
  if constexpr (kIsBf16<T>) {
    const auto round = [](float x) { return x != x ? 0x7fffU : (bits_of(x) + 0x7fff + (bits_of(x) >> 16 & 1)) >> 16; };
    pair = round(first) | round(second) << 16;
  } else {
    asm("{ .reg .b16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a,b}; }"
        : "=r"(pair)
        : "f"(first), "f"(second));
  }
#endif
  return pair;
}

EFFNET_DEVICE float2 floats_of_halves(uint32_t pair) {
  float2 values;
  asm("{ .reg .b16 a, b; mov.b32 {a,b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }"
      : "=f"(values.x), "=f"(values.y)
      : "r"(pair));
  return values;
}

// a b + c and a b, on pairs of f16: one instruction does both halves.
EFFNET_DEVICE uint32_t fma_halves(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}
EFFNET_DEVICE uint32_t multiply_halves(uint32_t a, uint32_t b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

}  // namespace effnet::kernels::cuda
