// Arithmetic, logic and comparisons.
#include <algorithm>
#include <limits>

#include "effnet/tests/simulator/ptx/interpreter/operations.h"

namespace effnet::simulator::ptx {
namespace {

template <class T>
void add_moves(Operations& table, const std::string& type) {
  table["mov" + type] = lanewise([](T a) { return a; });
  table["selp" + type] = lanewise([](T a, T b, uint32_t first) { return first != 0 ? a : b; });
}

template <class T>
void add_comparisons(Operations& table, const std::string& type) {
  table["setp.eq" + type] = lanewise([](T a, T b) { return a == b; });
  table["setp.ne" + type] = lanewise([](T a, T b) { return a < b || a > b; });
  table["setp.lt" + type] = lanewise([](T a, T b) { return a < b; });
  table["setp.le" + type] = lanewise([](T a, T b) { return a <= b; });
  table["setp.gt" + type] = lanewise([](T a, T b) { return a > b; });
  table["setp.ge" + type] = lanewise([](T a, T b) { return a >= b; });
}

template <class T>
void add_bits(Operations& table, const std::string& type) {
  table["and" + type] = lanewise([](T a, T b) -> T { return a & b; });
  table["or" + type] = lanewise([](T a, T b) -> T { return a | b; });
  table["xor" + type] = lanewise([](T a, T b) -> T { return a ^ b; });
  table["not" + type] = lanewise([](T a) -> T { return ~a; });
  table["shl" + type] = lanewise([](T a, uint32_t by) -> T { return by < 8 * sizeof(T) ? Held<T>{a} << by : 0; });
  const std::string number = ".u" + type.substr(2);
  for (const std::string same : {"mov", "selp", "setp.eq", "setp.ne", "shr"})
    table[same + type] = table.at(same + number);
}

template <class T>
void add_integers(Operations& table, const std::string& type) {
  using U = std::make_unsigned_t<Held<T>>;  // which wraps round
  constexpr uint32_t kBits = 8 * sizeof(T);
  table["add" + type] = lanewise([](T a, T b) -> T { return U(a) + U(b); });
  table["sub" + type] = lanewise([](T a, T b) -> T { return U(a) - U(b); });
  table["mul.lo" + type] = lanewise([](T a, T b) -> T { return U(a) * U(b); });
  table["mad.lo" + type] = lanewise([](T a, T b, T c) -> T { return U(a) * U(b) + U(c); });
  table["min" + type] = lanewise([](T a, T b) -> T { return std::min(a, b); });
  table["max" + type] = lanewise([](T a, T b) -> T { return std::max(a, b); });
  // A card leaves the result open where the host would trap.
  static constexpr auto traps = [](T a, T b) {
    return b == 0 || (std::is_signed_v<T> && a == std::numeric_limits<T>::min() && b == T(-1));
  };
  table["div" + type] = lanewise([](T a, T b) -> T { return traps(a, b) ? T(-1) : a / b; });
  table["rem" + type] = lanewise([](T a, T b) -> T { return traps(a, b) ? T(-1) : a % b; });
  if constexpr (std::is_signed_v<T>) {
    table["neg" + type] = lanewise([](T a) -> T { return -U(a); });
    table["abs" + type] = lanewise([](T a) -> T { return a < 0 ? -U(a) : U(a); });
    table["shr" + type] = lanewise([](T a, uint32_t by) -> T { return a >> std::min(by, kBits - 1); });
  } else {
    table["shr" + type] = lanewise([](T a, uint32_t by) -> T { return by < kBits ? a >> by : 0; });
  }
  if constexpr (kBits < 64) {
    using Wide = std::conditional_t<kBits == 16, Held<T>, std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;
    using UnsignedWide = std::make_unsigned_t<Wide>;
    table["mul.wide" + type] = lanewise([](T a, T b) -> Wide { return Wide{a} * b; });
    table["mul.hi" + type] = lanewise([](T a, T b) -> T { return Wide{a} * b >> kBits; });
    table["mad.wide" + type] =
        lanewise([](T a, T b, UnsignedWide c) -> UnsignedWide { return UnsignedWide(Wide{a} * b) + c; });
  }
}

template <class T>
void add_floats(Operations& table, const std::string& type) {
  table["add" + type] = table["add.rn" + type] = lanewise([](T a, T b) { return a + b; });
  table["sub" + type] = table["sub.rn" + type] = lanewise([](T a, T b) { return a - b; });
  table["mul" + type] = table["mul.rn" + type] = lanewise([](T a, T b) { return a * b; });
  table["fma.rn" + type] = lanewise([](T a, T b, T c) { return std::fma(a, b, c); });
  table["div.rn" + type] = lanewise([](T a, T b) { return a / b; });
  table["rcp.rn" + type] = lanewise([](T a) { return 1 / a; });
  table["sqrt.rn" + type] = lanewise([](T a) { return std::sqrt(a); });
  table["neg" + type] = lanewise([](T a) { return -a; });
  table["abs" + type] = lanewise([](T a) { return std::fabs(a); });
  table["min" + type] = lanewise([](T a, T b) { return b < a || std::isnan(a) ? b : a; });
  table["max" + type] = lanewise([](T a, T b) { return b > a || std::isnan(a) ? b : a; });
  table["copysign" + type] = lanewise([](T sign, T size) { return std::copysign(size, sign); });
  // These hold if either number is NaN.
  table["setp.nan" + type] = lanewise([](T a, T b) { return std::isunordered(a, b); });
  table["setp.equ" + type] = lanewise([](T a, T b) { return !(a < b || a > b); });
  table["setp.neu" + type] = lanewise([](T a, T b) { return a != b; });
  table["setp.ltu" + type] = lanewise([](T a, T b) { return !(a >= b); });
  table["setp.leu" + type] = lanewise([](T a, T b) { return !(a > b); });
  table["setp.gtu" + type] = lanewise([](T a, T b) { return !(a <= b); });
  table["setp.geu" + type] = lanewise([](T a, T b) { return !(a < b); });
}

// The next float away from zero for a step of 1, and towards it for -1.
float stepped(float nearest, int step) { return std::bit_cast<float>(std::bit_cast<int32_t>(nearest) + step); }

float rounded_down(double exact) {
  const auto nearest = static_cast<float>(exact);
  return stepped(nearest, nearest > exact ? (std::signbit(nearest) ? 1 : -1) : 0);
}

float rounded_to_zero(double exact) {
  const auto nearest = static_cast<float>(exact);
  return stepped(nearest, std::fabs(nearest) > std::fabs(exact) ? -1 : 0);
}

float flushed(float x) { return std::fabs(x) < std::numeric_limits<float>::min() ? std::copysign(0.F, x) : x; }

// Each of the selector's digits picks one of the eight bytes of a and b, or from 8 on the sign of one.
uint32_t permute_bytes(uint32_t a, uint32_t b, uint32_t selector) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const uint32_t digit = selector >> 4 * i, byte = (a | uint64_t{b} << 32) >> 8 * (digit & 7) & 0xff;
    result |= ((digit & 8) != 0 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

uint32_t insert_bits(uint32_t field, uint32_t into, uint32_t start, uint32_t length) {
  start = std::min(start & 0xff, 32U);
  const uint64_t mask = ((uint64_t{1} << std::min(length & 0xff, 32U)) - 1) << start;
  return (into & ~mask) | (uint64_t{field} << start & mask);
}

}  // namespace

void add_arithmetic(Operations& table) {
  const auto add_common = [&]<class T>(T /*value*/, const std::string& type) {
    add_moves<T>(table, type);
    add_comparisons<T>(table, type);
  };
  for_each_integer(add_common);
  for_each_float(add_common);
  for_each_integer([&]<class T>(T /*value*/, const std::string& type) { add_integers<T>(table, type); });
  for_each_float([&]<class T>(T /*value*/, const std::string& type) { add_floats<T>(table, type); });
  add_bits<uint16_t>(table, ".b16");
  add_bits<uint32_t>(table, ".b32");
  add_bits<uint64_t>(table, ".b64");

  for (const std::string same : {"and", "or", "xor"}) table[same + ".pred"] = table.at(same + ".b32");
  table["mov.pred"] = lanewise([](uint32_t a) { return a != 0; });
  table["not.pred"] = lanewise([](uint32_t a) { return a == 0; });
  table["prmt.b32"] = lanewise([](uint32_t a, uint32_t b, uint32_t c) { return permute_bytes(a, b, c); });
  table["bfi.b32"] = lanewise([](uint32_t a, uint32_t b, uint32_t c, uint32_t d) { return insert_bits(a, b, c, d); });

  // These are the makings of expf(), logf() and tanhf().
  table["add.rz.f32"] = lanewise([](float a, float b) { return rounded_to_zero(double{a} + b); });
  table["fma.rm.f32"] = lanewise([](float a, float b, float c) { return rounded_down(double{a} * b + c); });
  table["ex2.approx.f32"] = lanewise([](float a) { return std::exp2(a); });
  table["ex2.approx.ftz.f32"] = lanewise([](float a) { return flushed(std::exp2(a)); });
  table["rcp.approx.ftz.f32"] = lanewise([](float a) { return flushed(1 / flushed(a)); });
  table["tanh.approx.f32"] = lanewise([](float a) { return approximate_tanh(a); });

  table["fma.rn.f16x2"] = lanewise([](uint32_t a, uint32_t b, uint32_t c) { return fma_f16_pairs(a, b, c); });
  table["mul.rn.f16x2"] = lanewise([](uint32_t a, uint32_t b) { return multiply_f16_pairs(a, b); });
}

}  // namespace effnet::simulator::ptx
