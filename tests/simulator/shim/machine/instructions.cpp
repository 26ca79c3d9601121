// The wrapped instructions, for one fiber of a block. runtime/instructions.h has their arithmetic.
#include "effnet/kernels/cuda/instructions.cuh"

#include <algorithm>
#include <cstring>

#include "effnet/tests/simulator/runtime/instructions.h"
#include "effnet/tests/simulator/runtime/memory.h"
#include "effnet/tests/simulator/shim/machine/block.h"

namespace effnet::shim {
namespace {

using kernels::cuda::Fragment;
using kernels::cuda::SharedAddress;

using simulator::WarpRegister;

template <class T>
constexpr simulator::Half kHalfOf = kernels::cuda::kIsBf16<T> ? simulator::Half::bf16 : simulator::Half::f16;

template <class T>
T* global(const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % sizeof(T) != 0) {
    Block::running().fault("an access to global memory is misaligned");
  }
  if (!simulator::memory().holds(address, sizeof(T))) {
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

struct MatrixOperand {
  SharedAddress row;
  Fragment fragment;
};

std::byte* row_of(const Operands& lanes, int lane) {
  return Block::running().shared(operand_of<MatrixOperand>(lanes, lane).row, 16);
}

// One register of all lanes. `of` gives its place in a lane's operand.
template <class Operand, class Place>
WarpRegister gather(const Operands& lanes, const Place& of) {
  WarpRegister values;
  for (int lane = 0; lane < 32; ++lane) values[lane] = std::bit_cast<uint32_t>(of(operand_of<Operand>(lanes, lane)));
  return values;
}

WarpRegister gather(const Operands& lanes, int which) {
  return gather<MatrixOperand>(lanes, [&](const MatrixOperand& operand) { return operand.fragment.pair[which]; });
}

void scatter(const WarpRegister& matrix, const Operands& lanes, int which) {
  for (int lane = 0; lane < 32; ++lane) operand_of<MatrixOperand>(lanes, lane).fragment.pair[which] = matrix[lane];
}

template <int kCount, bool kTransposed>
void ldmatrix(const Operands& lanes) {
  for (int which = 0; which < kCount; ++which) {
    WarpRegister matrix;
    for (int row = 0; row < 8; ++row) std::memcpy(&matrix[4 * row], row_of(lanes, 8 * which + row), 16);
    scatter(kTransposed ? simulator::transposed(matrix) : matrix, lanes, which);
  }
}

void stmatrix_transposed(const Operands& lanes) {
  for (int which = 0; which < 4; ++which) {
    const WarpRegister matrix = simulator::transposed(gather(lanes, which));
    for (int row = 0; row < 8; ++row) std::memcpy(row_of(lanes, 8 * which + row), &matrix[4 * row], 16);
  }
}

void movmatrix(const Operands& lanes) { scatter(simulator::transposed(gather(lanes, 0)), lanes, 0); }

Fragment run_on_matrices(WarpOperation operation, MatrixOperand operand) {
  Block::running().join_warp(operation, &operand);
  return operand.fragment;
}

struct MmaOperand {
  float* d;
  Fragment a;
  uint32_t b[2];
};

template <class T>
void mma(const Operands& lanes) {
  std::array<WarpRegister, 4> a, d;
  std::array<WarpRegister, 2> b;
  for (int i = 0; i < 4; ++i) {
    a[i] = gather<MmaOperand>(lanes, [&](const MmaOperand& operand) { return operand.a.pair[i]; });
    d[i] = gather<MmaOperand>(lanes, [&](const MmaOperand& operand) { return operand.d[i]; });
    if (i < 2) b[i] = gather<MmaOperand>(lanes, [&](const MmaOperand& operand) { return operand.b[i]; });
  }
  simulator::multiply_matrices<kHalfOf<T>>(a, b, d);
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i) operand_of<MmaOperand>(lanes, lane).d[i] = std::bit_cast<float>(d[i][lane]);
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

void wait_for_previous_kernel() { Block::running().has_waited = true; }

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

SharedAddress shared_memory() { return shim::kSharedStart; }

// A card may write at any moment before the wait. So the old bytes are lost at once, and the new ones come last.
void copy_async(SharedAddress to, const void* from, bool valid, bool wanted) {
  if (!wanted) return;
  shim::Thread& thread = Block::running().thread();
  std::byte* const place = Block::running().shared(to, sizeof(uint4));
  thread.copies.push_back({place, valid ? *shim::global<uint4>(from) : uint4{}, thread.committed_groups});
  std::memset(place, simulator::kPoison, sizeof(uint4));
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
template void mma_16x8x16<real16>(float* d, const Fragment& a, uint32_t b0, uint32_t b1);
template void mma_16x8x16<f16>(float* d, const Fragment& a, uint32_t b0, uint32_t b1);

float fast_tanh(float x) { return simulator::approximate_tanh(x); }

template <class T>
uint32_t pack_pair(float first, float second) {
  return simulator::round_pair<shim::kHalfOf<T>>(first, second);
}
template uint32_t pack_pair<bf16>(float first, float second);
template uint32_t pack_pair<real16>(float first, float second);
template void mma_16x8x16<bf16>(float* d, const Fragment& a, uint32_t b0, uint32_t b1);
template uint32_t pack_pair<f16>(float first, float second);

float2 floats_of_halves(uint32_t pair) { return {from_f16(pair), from_f16(pair >> 16)}; }
uint32_t fma_halves(uint32_t a, uint32_t b, uint32_t c) { return simulator::fma_f16_pairs(a, b, c); }
uint32_t multiply_halves(uint32_t a, uint32_t b) { return simulator::multiply_f16_pairs(a, b); }

}  // namespace effnet::kernels::cuda
