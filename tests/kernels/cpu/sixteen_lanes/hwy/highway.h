// Stands in for the part of Highway that the kernels use, with sixteen lanes in plain loops. Many processors lack
// AVX-512 and QEMU does not emulate it, yet it takes paths of its own: channels that end inside a vector, and tiles
// for 32 registers. An operation that the kernels start to use must be added here.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>

#define HWY_NAMESPACE N_SIXTEEN_LANES
#define HWY_BEFORE_NAMESPACE() static_assert(true)
#define HWY_AFTER_NAMESPACE() static_assert(true)
#define HWY_INLINE inline
#define HWY_LIKELY(condition) (condition)
#define HWY_ARCH_ARM_A64 0
#define HWY_MEM_OPS_MIGHT_FAULT 0

namespace hwy::HWY_NAMESPACE {

template <class T, int kCount>
struct CappedTag {
  using Lane = T;
  static constexpr int kLanes = kCount;
};
template <class T>
using ScalableTag = CappedTag<T, 16>;
template <class T, class Tag>
using Rebind = CappedTag<T, Tag::kLanes>;
template <class Tag>
using RebindToSigned = Rebind<int32_t, Tag>;

template <class T, int kCount>
struct Values : std::array<T, kCount> {};
template <class Tag>
using Vec = Values<typename Tag::Lane, Tag::kLanes>;
using Mask = Values<bool, 16>;

// Not inlined, which keeps the unrolled kernels quick to compile.
template <int kCount, class Function>
[[gnu::noinline]] auto each(Function function) {
  Values<decltype(function(0)), kCount> result;
  for (int i = 0; i < kCount; ++i) result[i] = function(i);
  return result;
}

#define EFFNET_LANEWISE(name, formula)                      \
  template <class T, int N>                                 \
  auto name(const Values<T, N>& a, const Values<T, N>& b) { \
    return each<N>([&](int i) { return formula; });         \
  }
EFFNET_LANEWISE(operator+, a[i] + b[i])
EFFNET_LANEWISE(operator-, a[i] - b[i])
EFFNET_LANEWISE(operator*, a[i] * b[i])
EFFNET_LANEWISE(operator/, a[i] / b[i])
EFFNET_LANEWISE(operator>, a[i] > b[i])
EFFNET_LANEWISE(operator<, a[i] < b[i])
EFFNET_LANEWISE(operator==, a[i] == b[i])
EFFNET_LANEWISE(Or, a[i] || b[i])
EFFNET_LANEWISE(Min, a[i] < b[i] ? a[i] : b[i])
EFFNET_LANEWISE(Max, a[i] > b[i] ? a[i] : b[i])

template <class T, int N>
void operator+=(Values<T, N>& a, const Values<T, N>& b) {
  a = a + b;
}
template <class T, int N>
void operator-=(Values<T, N>& a, const Values<T, N>& b) {
  a = a - b;
}
template <class V>
V MulAdd(const V& a, const V& b, const V& c) {
  return each<sizeof(V) / sizeof(a[0])>([&](int i) { return a[i] * b[i] + c[i]; });
}
template <class V>
V NegMulAdd(const V& a, const V& b, const V& c) {
  return c - a * b;
}
template <class V>
V Neg(const V& a) {
  return V{} - a;
}
template <class V>
Mask IsNaN(const V& a) {
  return each<16>([&](int i) { return std::isnan(a[i]); });
}
template <class V>
V IfThenElse(const Mask& mask, const V& a, const V& b) {
  return each<16>([&](int i) { return mask[i] ? a[i] : b[i]; });
}
template <class V>
V IfThenElseZero(const Mask& mask, const V& a) {
  return IfThenElse(mask, a, V{});
}
template <class V>
V IfThenZeroElse(const Mask& mask, const V& a) {
  return IfThenElse(mask, V{}, a);
}
template <int kBits, class V>
V ShiftLeft(const V& a) {
  return each<16>([&](int i) { return a[i] << kBits; });
}
template <class V>
auto GetLane(const V& a) {
  return a[0];
}

template <class Tag>
constexpr int MaxLanes(Tag /*tag*/) {
  return Tag::kLanes;
}
template <class Tag>
Vec<Tag> Zero(Tag /*tag*/) {
  return {};
}
template <class Tag>
Vec<Tag> Set(Tag /*tag*/, typename Tag::Lane value) {
  return each<Tag::kLanes>([&](int /*i*/) { return value; });
}
template <class Tag, class V>
Vec<Tag> BitCast(Tag /*tag*/, const V& a) {
  return std::bit_cast<Vec<Tag>>(a);
}
template <class Tag, class V>
Vec<Tag> PromoteTo(Tag /*tag*/, const V& a) {
  return each<Tag::kLanes>([&](int i) -> typename Tag::Lane { return a[i]; });
}
template <class Tag>
Vec<Tag> SumOfLanes(Tag tag, const Vec<Tag>& a) {
  return Set(tag, std::accumulate(a.begin(), a.end(), typename Tag::Lane{}));
}

template <class Tag>
Mask FirstN(Tag /*tag*/, int64_t count) {
  return each<16>([&](int i) { return i < count; });
}
template <class Tag>
Vec<Tag> LoadU(Tag /*tag*/, const float* from) {
  return each<Tag::kLanes>([&](int i) { return from[i]; });
}
template <class Tag>
Vec<Tag> MaskedLoad(const Mask& mask, Tag /*tag*/, const float* from) {
  return each<16>([&](int i) { return mask[i] ? from[i] : 0; });
}
template <class Tag>
[[gnu::noinline]] void BlendedStore(const Vec<Tag>& a, const Mask& mask, Tag /*tag*/, float* to) {
  for (int i = 0; i < Tag::kLanes; ++i) {
    if (mask[i]) to[i] = a[i];
  }
}
template <class Tag>
void StoreU(const Vec<Tag>& a, Tag tag, float* to) {
  BlendedStore(a, FirstN(tag, Tag::kLanes), tag, to);
}

}  // namespace hwy::HWY_NAMESPACE
