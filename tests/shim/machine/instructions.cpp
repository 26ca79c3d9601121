// What each special instruction does, after the PTX manual.
#include "effnet/kernels/cuda/instructions.cuh"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cstring>

#include "effnet/kernels/half.h"
#include "effnet/tests/shim/machine/block.h"
#include "effnet/tests/shim/machine/memory.h"

namespace effnet::shim {
namespace {

using kernels::cuda::Fragment;
using kernels::cuda::SharedAddress;

void require_sm80() {
  if (Block::running().launch().architecture < 80) Block::running().fault("an instruction needs sm_80");
}

template <class T>
T* global(const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % sizeof(T) != 0) {
    Block::running().fault("an access to global memory is misaligned");
  }
  if (!memory().is_device(address) || __asan_region_is_poisoned(const_cast<void*>(address), sizeof(T)) != nullptr) {
    Block::running().fault("an access lies outside the allocated global memory");
  }
  return static_cast<T*>(const_cast<void*>(address));
}

template <class Operand>
Operand& operand_of(const Operands& lanes, int lane) {
  if (lanes[lane] == nullptr) Block::running().fault("a matrix instruction needs all 32 lanes");
  return *static_cast<Operand*>(lanes[lane]);
}

struct ShuffleOperand {
  uint64_t value;
  int source;
  uint64_t result;
};

void shuffle_lanes(const Operands& lanes) {
  for (void* lane : lanes) {
    if (lane == nullptr) continue;
    auto& own = *static_cast<ShuffleOperand*>(lane);
    own.result = lanes[own.source] != nullptr ? static_cast<ShuffleOperand*>(lanes[own.source])->value : ~uint64_t{0};
  }
}

// One matrix of a fragment. In this order, lane l's pair is the l-th.
struct Matrix {
  uint16_t at[8][8];

  uint32_t pair(int lane) const { return at[lane / 4][lane % 4 * 2] | uint32_t{at[lane / 4][lane % 4 * 2 + 1]} << 16; }
  void set_pair(int lane, uint32_t pair) {
    at[lane / 4][lane % 4 * 2] = pair & 0xffff;
    at[lane / 4][lane % 4 * 2 + 1] = pair >> 16;
  }
  Matrix transposed() const {
    Matrix result;
    for (int i = 0; i < 64; ++i) result.at[i / 8][i % 8] = at[i % 8][i / 8];
    return result;
  }
};

struct MatrixOperand {
  SharedAddress row;
  Fragment fragment;
};

std::byte* row_of(const Operands& lanes, int lane) {
  return Block::running().shared(operand_of<MatrixOperand>(lanes, lane).row, 16);
}

Matrix gather(const Operands& lanes, int which) {
  Matrix matrix;
  for (int lane = 0; lane < 32; ++lane) {
    matrix.set_pair(lane, operand_of<MatrixOperand>(lanes, lane).fragment.pair[which]);
  }
  return matrix;
}

void scatter(const Matrix& matrix, const Operands& lanes, int which) {
  for (int lane = 0; lane < 32; ++lane) operand_of<MatrixOperand>(lanes, lane).fragment.pair[which] = matrix.pair(lane);
}

template <int kCount, bool kTransposed>
void ldmatrix(const Operands& lanes) {
  for (int which = 0; which < kCount; ++which) {
    Matrix matrix;
    for (int row = 0; row < 8; ++row) std::memcpy(matrix.at[row], row_of(lanes, 8 * which + row), 16);
    scatter(kTransposed ? matrix.transposed() : matrix, lanes, which);
  }
}

void stmatrix_transposed(const Operands& lanes) {
  for (int which = 0; which < 4; ++which) {
    const Matrix matrix = gather(lanes, which).transposed();
    for (int row = 0; row < 8; ++row) std::memcpy(row_of(lanes, 8 * which + row), matrix.at[row], 16);
  }
}

void movmatrix(const Operands& lanes) { scatter(gather(lanes, 0).transposed(), lanes, 0); }

Fragment run_on_matrices(WarpOperation operation, MatrixOperand operand) {
  Block::running().join_warp(operation, &operand);
  return operand.fragment;
}

template <class T>
float2 widen(uint32_t pair) {
  if constexpr (std::is_same_v<T, kernels::cuda::bf16>) {
    return {std::bit_cast<float>(pair << 16), std::bit_cast<float>(pair & 0xffff0000U)};
  }
  return {kernels::from_f16(pair & 0xffff), kernels::from_f16(pair >> 16)};
}

struct MmaOperand {
  float* d;
  Fragment a;
  uint32_t b[2];
};

template <class T>
void mma(const Operands& lanes) {
  require_sm80();
  float a[16][16], b[16][8], d[16][8];
  for (int lane = 0; lane < 32; ++lane) {
    const auto& operand = operand_of<MmaOperand>(lanes, lane);
    const int group = lane / 4, place = lane % 4 * 2;
    for (int i = 0; i < 4; ++i) {
      const float2 values = widen<T>(operand.a.pair[i]);
      a[group + i % 2 * 8][place + i / 2 * 8] = values.x;
      a[group + i % 2 * 8][place + i / 2 * 8 + 1] = values.y;
      d[group + i / 2 * 8][place + i % 2] = operand.d[i];
    }
    for (int i = 0; i < 2; ++i) {
      const float2 values = widen<T>(operand.b[i]);
      b[place + 8 * i][group] = values.x;
      b[place + 8 * i + 1][group] = values.y;
    }
  }
  for (int k = 0; k < 16; ++k) {
    for (int m = 0; m < 16; ++m) {
      for (int n = 0; n < 8; ++n) d[m][n] += a[m][k] * b[k][n];
    }
  }
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i)
      operand_of<MmaOperand>(lanes, lane).d[i] = d[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
  }
}

}  // namespace

int lane() { return Block::running().thread().lane; }

uint64_t shuffle_bits(uint64_t bits, int source) {
  ShuffleOperand operand{.value = bits, .source = source};
  Block::running().join_warp(shuffle_lanes, &operand);
  return operand.result;
}

void wait_for_copies(int pending) {
  require_sm80();
  Thread& thread = Block::running().thread();
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->group < thread.committed_groups - pending; ++copy) {
    std::memcpy(copy->to, &copy->data, sizeof(uint4));
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

}  // namespace effnet::shim

namespace effnet::kernels::cuda {

using shim::Block;

void sync_block() { Block::running().join_barrier(); }
void sync_warp() {
  Block::running().join_warp([](const shim::Operands& /*lanes*/) {}, nullptr);
}
void wait_for_previous_kernel() { Block::running().wait_for_previous_kernel(); }

void store_if(bool condition, void* to, uint16_t value) {
  if (condition) *shim::global<uint16_t>(to) = value;
}
void store_if(bool condition, void* to, uint32_t value) {
  if (condition) *shim::global<uint32_t>(to) = value;
}
void store_if(bool condition, void* to, uint2 value) {
  if (condition) *shim::global<uint2>(to) = value;
}
void store_if(bool condition, void* to, uint4 value) {
  if (condition) *shim::global<uint4>(to) = value;
}
template <bool kStreamed>
void load_if(bool condition, uint4& to, const void* from) {
  if (condition) to = *shim::global<uint4>(from);
}
template void load_if<false>(bool condition, uint4& to, const void* from);
template void load_if<true>(bool condition, uint4& to, const void* from);

SharedAddress shared_memory() { return Block::kSharedStart; }

// A card may write at any moment before the wait. So the old bytes are lost at once, and the new ones come last.
void copy_async(SharedAddress to, const void* from, bool valid, bool wanted) {
  shim::require_sm80();
  if (!wanted) return;
  shim::Thread& thread = Block::running().thread();
  std::byte* const place = Block::running().shared(to, sizeof(uint4));
  thread.copies.push_back({place, valid ? *shim::global<uint4>(from) : uint4{}, thread.committed_groups});
  std::memset(place, shim::kPoison, sizeof(uint4));
}
void commit_copies() { ++Block::running().thread().committed_groups; }

Fragment load_matrices(SharedAddress row) { return shim::run_on_matrices(shim::ldmatrix<4, false>, {row}); }
Fragment load_matrices_transposed(SharedAddress row) { return shim::run_on_matrices(shim::ldmatrix<4, true>, {row}); }
uint2 load_two_matrices(SharedAddress row) {
  const Fragment f = shim::run_on_matrices(shim::ldmatrix<2, false>, {row});
  return {f.pair[0], f.pair[1]};
}
uint32_t transpose_8x8(uint32_t pair) { return shim::run_on_matrices(shim::movmatrix, {0, {{pair}}}).pair[0]; }
void store_matrices_transposed(SharedAddress row, const Fragment& f) {
  shim::run_on_matrices(shim::stmatrix_transposed, {row, f});
}

template <class T>
void mma_16x8x16(float* d, const Fragment& a, uint32_t b0, uint32_t b1) {
  shim::MmaOperand operand{d, a, {b0, b1}};
  Block::running().join_warp(shim::mma<T>, &operand);
}
template void mma_16x8x16<bf16>(float* d, const Fragment& a, uint32_t b0, uint32_t b1);
template void mma_16x8x16<f16>(float* d, const Fragment& a, uint32_t b0, uint32_t b1);

// As coarse as the manual allows: rounded to 11 significant bits, a relative error of up to 2^-11.
float fast_tanh(float x) { return std::isnan(x) ? x : float_from_bits((bits_of(std::tanh(x)) + 0x1000) & ~0x1fffU); }

template <class T>
uint32_t pack_pair(float first, float second) {
  const auto round = std::is_same_v<T, bf16> ? to_bf16 : to_f16;
  return round(first) | uint32_t{round(second)} << 16;
}
template uint32_t pack_pair<bf16>(float first, float second);
template uint32_t pack_pair<f16>(float first, float second);

float2 floats_of_halves(uint32_t pair) { return shim::widen<f16>(pair); }

uint32_t fma_halves(uint32_t a, uint32_t b, uint32_t c) {
  const float2 x = floats_of_halves(a), y = floats_of_halves(b), z = floats_of_halves(c);
  return pack_pair<f16>(x.x * y.x + z.x, x.y * y.y + z.y);
}
uint32_t multiply_halves(uint32_t a, uint32_t b) {
  const float2 x = floats_of_halves(a), y = floats_of_halves(b);
  return pack_pair<f16>(x.x * y.x, x.y * y.y);
}

}  // namespace effnet::kernels::cuda
