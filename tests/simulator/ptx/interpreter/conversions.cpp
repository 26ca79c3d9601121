// cvt, and the moves that join two halves or part them.
#include <algorithm>
#include <limits>

#include "effnet/tests/simulator/ptx/interpreter/operations.h"

namespace effnet::simulator::ptx {
namespace {

template <class From>
void add_from_integer(Operations& table, const std::string& from) {
  for_each_integer([&]<class To>(To /*value*/, const std::string& to) {
    table["cvt" + to + from] = lanewise([](From a) { return static_cast<To>(a); });
  });
  for_each_float([&]<class To>(To /*value*/, const std::string& to) {
    table["cvt.rn" + to + from] = lanewise([](From a) { return static_cast<To>(a); });
  });
}

template <class T>
void add_from_float(Operations& table, const std::string& type) {
  table["cvt.rni" + type + type] = lanewise([](T a) { return std::nearbyint(a); });
  table["cvt.rzi" + type + type] = lanewise([](T a) { return std::trunc(a); });
  table["cvt.rmi" + type + type] = lanewise([](T a) { return std::floor(a); });
  table["cvt.rpi" + type + type] = lanewise([](T a) { return std::ceil(a); });
  table["cvt.sat" + type + type] = lanewise([](T a) { return a > 0 ? std::min<T>(a, 1) : 0; });
  table["cvt.rzi.s32" + type] = lanewise(
      [](T a) { return std::isnan(a) ? 0 : static_cast<int32_t>(std::clamp<double>(a, -0x1p31, 0x1p31 - 1)); });
}

template <class Whole, class Part>
void add_halves(Operations& table, const std::string& opcode) {
  constexpr int kBits = 8 * sizeof(Part);
  table[opcode + " together"] = lanewise([](Part low, Part high) { return low | Whole{high} << kBits; });
  const auto part = [](Warp& warp, const Instruction& instruction, LaneMask lanes) {
    const Whole* const whole = warp.values<Whole>(instruction.operands[2]);
    Values<Part> low, high;
    for (int lane = 0; lane < kLanes; ++lane)
      low[lane] = static_cast<Part>(whole[lane]), high[lane] = whole[lane] >> kBits;
    warp.set(instruction.operands[0], low, lanes);
    warp.set(instruction.operands[1], high, lanes);
  };
  table[opcode + " apart"] = {part, {4, 4, sizeof(Whole)}, 2};
}

}  // namespace

void add_conversions(Operations& table) {
  for_each_integer([&]<class T>(T /*value*/, const std::string& type) { add_from_integer<T>(table, type); });
  add_from_integer<int8_t>(table, ".s8");
  add_from_integer<uint8_t>(table, ".u8");
  for_each_float([&]<class T>(T /*value*/, const std::string& type) { add_from_float<T>(table, type); });
  table["cvt.f64.f32"] = lanewise([](float a) { return double{a}; });
  table["cvt.rn.f32.f64"] = lanewise([](double a) { return static_cast<float>(a); });

  table["cvt.f32.f16"] = lanewise([](uint16_t a) { return widen<Half::f16>(a); });
  table["cvt.rn.f16.f32"] = lanewise([](float a) { return kernels::to_f16(a); });
  table["cvt.rn.f16x2.f32"] = lanewise([](float high, float low) { return round_pair<Half::f16>(low, high); });
  table["cvt.rn.bf16x2.f32"] = lanewise([](float high, float low) { return round_pair<Half::bf16>(low, high); });

  add_halves<uint32_t, uint16_t>(table, "mov.b32");
  add_halves<uint64_t, uint32_t>(table, "mov.b64");
}

}  // namespace effnet::simulator::ptx
