// Loads, stores and asynchronous copies. Every byte that they touch passes through reach().
#include <algorithm>
#include <cstring>

#include "effnet/tests/simulator/ptx/interpreter/inspector.h"
#include "effnet/tests/simulator/ptx/interpreter/operations.h"
#include "effnet/tests/simulator/runtime/executor.h"
#include "effnet/tests/simulator/runtime/memory.h"

namespace effnet::simulator::ptx {
namespace {

enum class Space : uint8_t { parameter, local, shared, global, generic };

// Where shared memory lies among the generic addresses: beyond any of the host's.
constexpr uint64_t kSharedWindow = uint64_t{1} << 60;

// Checks one lane's access, and gives its bytes.
template <Space kSpace, Access kAccess>
std::byte* reach(Warp& warp, int lane, uint64_t address, unsigned bytes) {
  Block& block = *warp.block;
  if ((address & (bytes - 1)) != 0) throw Fault("an access is misaligned");
  if constexpr (kSpace == Space::generic) {
    return address >= kSharedWindow ? reach<Space::shared, kAccess>(warp, lane, address - kSharedWindow, bytes)
                                    : reach<Space::global, kAccess>(warp, lane, address, bytes);
  } else if constexpr (kSpace == Space::parameter) {
    if (address + bytes > block.parameters.size()) throw Fault("a load lies outside the parameters");
    return &block.parameters[address];
  } else if constexpr (kSpace == Space::local) {
    const size_t size = warp.local.size() / kLanes;
    if (address >= size || address + bytes > size) throw Fault("an access lies outside the thread's own arrays");
    return &warp.local[lane * size + address];
  } else if constexpr (kSpace == Space::shared) {
    const auto within = static_cast<uint32_t>(address) - kSharedStart;  // such addresses have 32 bits
    if (within + size_t{bytes} > block.shared.size()) throw Fault("an access lies outside the block's shared memory");
    block.shared_shadow.touch<kAccess>(within, bytes, warp.view, lane);
    return &block.shared[within];
  } else {
    block.global_shadow.touch<kAccess>(address, bytes, warp.view, lane);
    if ((warp.early >> lane & 1) != 0) block.early_shadow.touch<kAccess>(address, bytes, warp.view, lane);
    return reinterpret_cast<std::byte*>(address);
  }
}

template <class Address>
Request request_of(const Warp& warp, const Instruction& instruction, Space space, Access access,
                   const Address* addresses, LaneMask lanes, unsigned bytes) {
  const bool is_shared = space == Space::shared ||
                         (space == Space::generic && uint64_t{addresses[std::countr_zero(lanes)]} >= kSharedWindow);
  const MemoryKind memory =
      is_shared ? MemoryKind::shared : (space == Space::local ? MemoryKind::local : MemoryKind::global);
  Request request{
      memory, access != Access::read, instruction.statement, static_cast<int>(warp.view.warp / kLanes), lanes, bytes};
  for (int lane = 0; lane < kLanes; ++lane)
    request.addresses[lane] = (addresses[lane] + instruction.offset) & (is_shared ? UINT32_MAX : UINT64_MAX);
  return request;
}

using Places = std::array<std::byte*, kLanes>;

// For the lanes, each at its value of the operand plus the instruction's offset.
template <Space kSpace, Access kAccess>
[[gnu::noinline]] Places reach_all(Warp& warp, const Instruction& instruction, int operand, LaneMask lanes,
                                   unsigned bytes) {
  const uint64_t* const addresses = warp.values<uint64_t>(instruction.operands[operand]);
  Places places;
  const auto make = [&](int lane) {
    places[lane] = reach<kSpace, kAccess>(warp, lane, addresses[lane] + instruction.offset, bytes);
  };
  if (kSpace != Space::parameter && warp.block->inspector != nullptr) [[unlikely]] {
    warp.block->inspector->watch(request_of(warp, instruction, kSpace, kAccess, addresses, lanes, bytes), make);
  } else {
    for_each_lane(lanes, make);
  }
  return places;
}

// ---- ld and st

template <Space kSpace, class T, int kCount>
void load(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Places places = reach_all<kSpace, Access::read>(warp, instruction, kCount, lanes, kCount * sizeof(T));
  for (int i = 0; i < kCount; ++i) {
    Held<T>* const values = warp.values<T>(instruction.operands[i]);
    for_each_lane(lanes, [&](int lane) { values[lane] = +reinterpret_cast<const T*>(places[lane])[i]; });
  }
}

template <Space kSpace, class T, int kCount>
void store(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Places places = reach_all<kSpace, Access::write>(warp, instruction, 0, lanes, kCount * sizeof(T));
  for (int i = 0; i < kCount; ++i) {
    const Held<T>* const values = warp.values<T>(instruction.operands[1 + i]);
    for_each_lane(lanes, [&](int lane) { reinterpret_cast<T*>(places[lane])[i] = static_cast<T>(values[lane]); });
  }
}

template <Space kSpace, class T, int kCount>
void add_vector(Operations& table, const std::string& modifiers) {
  std::vector<int> bytes(kCount + 1, sizeof(Held<T>));
  bytes.back() = 8;
  table["ld" + modifiers] = {load<kSpace, T, kCount>, bytes, kCount, std::is_signed_v<T>};
  std::swap(bytes.front(), bytes.back());
  if constexpr (kSpace != Space::parameter)
    table["st" + modifiers] = {store<kSpace, std::make_unsigned_t<T>, kCount>, bytes};
}

template <Space kSpace>
void add_space(Operations& table, const std::string& space) {
  const auto add = [&]<class T>(T /*value*/, std::initializer_list<const char*> types) {
    for (const char* type : types) {
      add_vector<kSpace, T, 1>(table, space + type);
      add_vector<kSpace, T, 2>(table, space + ".v2" + type);
      if constexpr (sizeof(T) < 8) add_vector<kSpace, T, 4>(table, space + ".v4" + type);
    }
  };
  add(uint8_t{}, {".u8", ".b8"}), add(int8_t{}, {".s8"});
  add(uint16_t{}, {".u16", ".b16"}), add(int16_t{}, {".s16"});
  add(uint32_t{}, {".u32", ".b32", ".f32"}), add(int32_t{}, {".s32"});
  add(uint64_t{}, {".u64", ".b64", ".s64", ".f64"});
}

void prefetch(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  for_each_lane(lanes, [&](int lane) {
    const uint64_t address = warp.values<uint64_t>(instruction.operands[0])[lane] + instruction.offset;
    if (!memory().holds(reinterpret_cast<void*>(address), 1))
      throw Fault("a prefetch lies outside the allocated global memory");
  });
}

// ---- ldmatrix and stmatrix: lane l gives the address of row l % 8 of matrix l / 8

template <int kCount>
LaneMask lanes_with_rows(LaneMask lanes) {
  require_whole_warp(lanes);
  return kAllLanes >> (kLanes - 8 * kCount);
}

template <int kCount, bool kTransposed>
void load_matrices(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Places rows =
      reach_all<Space::shared, Access::read>(warp, instruction, kCount, lanes_with_rows<kCount>(lanes), 16);
  for (int i = 0; i < kCount; ++i) {
    WarpRegister matrix;
    for (int row = 0; row < 8; ++row) std::memcpy(&matrix[4 * row], rows[8 * i + row], 16);
    warp.set(instruction.operands[i], kTransposed ? transposed(matrix) : matrix, kAllLanes);
  }
}

void store_matrices_transposed(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Places rows = reach_all<Space::shared, Access::write>(warp, instruction, 0, lanes_with_rows<4>(lanes), 16);
  for (int i = 0; i < 4; ++i) {
    const WarpRegister matrix = transposed(warp.registers[instruction.operands[1 + i]]);
    for (int row = 0; row < 8; ++row) std::memcpy(rows[8 * i + row], &matrix[4 * row], 16);
  }
}

template <int kCount>
void add_matrix_loads(Operations& table) {
  const std::string opcode = "ldmatrix.sync.aligned.m8n8.x" + std::to_string(kCount);
  std::vector<int> bytes(kCount, 4);
  bytes.push_back(8);
  table[opcode + ".shared.b16"] = {load_matrices<kCount, false>, bytes, kCount, false, Flow::collective};
  table[opcode + ".trans.shared.b16"] = {load_matrices<kCount, true>, bytes, kCount, false, Flow::collective};
}

// ---- cp.async. A card may write at any moment until the wait, so nobody may touch the target before then.

// The operands are to, from, the copy's 16 bytes, and how many of them are read. The rest are zeros.
void begin_copies(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const auto& operands = instruction.operands;
  if (Inspector* const inspector = warp.block->inspector) {
    LaneMask readers = 0;
    for_each_lane(lanes,
                  [&](int lane) { readers |= (warp.values<uint32_t>(operands[3])[lane] != 0 ? 1U : 0U) << lane; });
    for (const Request& request :
         {request_of(warp, instruction, Space::global, Access::read, warp.values<uint64_t>(operands[1]), readers, 16),
          request_of(warp, instruction, Space::shared, Access::write, warp.values<uint32_t>(operands[0]), lanes, 16)})
      inspector->watch(request, [](int /*lane*/) {});
  }
  for_each_lane(lanes, [&](int lane) {
    const uint32_t read = warp.values<uint32_t>(operands[3])[lane];
    if (instruction.offset != 0 || warp.values<uint32_t>(operands[2])[lane] != 16 || (read != 0 && read != 16)) {
      throw Fault("the interpreter knows cp.async only for 16 bytes, without offsets");
    }
    PendingCopy& copy = warp.copies[lane].emplace_back(
        PendingCopy{warp.values<uint32_t>(operands[0])[lane], warp.committed_groups[lane]});
    reach<Space::shared, Access::begin_copy>(warp, lane, copy.to, 16);
    if (read == 0) return;
    std::memcpy(copy.bytes.data(),
                reach<Space::global, Access::read>(warp, lane, warp.values<uint64_t>(operands[1])[lane], 16), 16);
  });
}

void commit_copies(Warp& warp, const Instruction& /*instruction*/, LaneMask lanes) {
  for_each_lane(lanes, [&](int lane) { ++warp.committed_groups[lane]; });
}

void wait_for_copies(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  for_each_lane(lanes, [&](int lane) {
    std::vector<PendingCopy>& copies = warp.copies[lane];
    const int finished_groups = warp.committed_groups[lane] - warp.values<int32_t>(instruction.operands[0])[lane];
    auto copy = copies.begin();
    for (; copy != copies.end() && copy->group < finished_groups; ++copy) {
      std::memcpy(reach<Space::shared, Access::end_copy>(warp, lane, copy->to, 16), copy->bytes.data(), 16);
    }
    copies.erase(copies.begin(), copy);
  });
}

}  // namespace

void add_memory_accesses(Operations& table) {
  add_space<Space::parameter>(table, ".param");
  add_space<Space::local>(table, ".local");
  add_space<Space::shared>(table, ".shared");
  add_space<Space::generic>(table, "");
  // Hints for the caches change no value. ld.global.nc is missing on purpose: ptxas may move it ahead of a wait.
  for (const char* hints : {"", ".L2::128B", ".cs.L2::128B"})
    add_space<Space::global>(table, std::string(".global") + hints);
  table["prefetch.global.L2"] = {prefetch, {8}};
  table["cvta.to.global.u64"] = table.at("mov.u64");
  table["cvta.shared.u64"] = lanewise([](uint64_t address) { return address + kSharedWindow; });
  table["cvta.to.shared.u64"] = lanewise([](uint64_t address) { return address - kSharedWindow; });

  add_matrix_loads<2>(table);
  add_matrix_loads<4>(table);
  table["stmatrix.sync.aligned.m8n8.x4.trans.shared.b16"] = {
      store_matrices_transposed, {8, 4, 4, 4, 4}, 0, false, Flow::collective};

  table["cp.async.cg.shared.global.L2::128B"] = {begin_copies, {4, 8, 4, 4}};
  table["cp.async.commit_group"] = {commit_copies};
  table["cp.async.wait_group"] = {wait_for_copies, {4}};
}

}  // namespace effnet::simulator::ptx
