#include "effnet/data/image/rows.h"

#include <algorithm>

// The same instruction sets as the kernels have.
#define HWY_DISABLED_TARGETS (HWY_SSE4 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "effnet/data/image/rows.cpp"
#include <hwy/foreach_target.h>  // before highway.h
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace effnet::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int32_t kRounding = 1 << (ResizeTaps::kFractionBits - 1);

uint8_t to_pixel(int32_t sum) { return std::clamp((sum + kRounding) >> ResizeTaps::kFractionBits, 0, 255); }

// Splits a row into one plane of 32-bit numbers a channel, so that the taps of an output lie side by side.
void widen(const uint8_t* row, int width, int channels, int32_t* planes, int plane_size) {
  const hn::ScalableTag<int32_t> d;
  const hn::Rebind<uint8_t, decltype(d)> bytes;
  const int lanes = hn::Lanes(d);
  int x = 0;
  for (; x + lanes <= width; x += lanes) {
    if (channels == 1) {
      hn::StoreU(hn::PromoteTo(d, hn::LoadU(bytes, row + x)), d, planes + x);
    } else {
      hn::Vec<decltype(bytes)> red, green, blue;
      hn::LoadInterleaved3(bytes, row + 3 * x, red, green, blue);
      hn::StoreU(hn::PromoteTo(d, red), d, planes + x);
      hn::StoreU(hn::PromoteTo(d, green), d, planes + plane_size + x);
      hn::StoreU(hn::PromoteTo(d, blue), d, planes + 2 * plane_size + x);
    }
  }
  for (; x < width; ++x) {
    for (int c = 0; c < channels; ++c) planes[c * plane_size + x] = row[x * channels + c];
  }
}

void across(const uint8_t* row, int width, int channels, const ResizeTaps& taps, std::vector<int32_t>& scratch,
            uint8_t* HWY_RESTRICT out) {
  const hn::CappedTag<int32_t, ResizeTaps::kPadding> d;
  const int lanes = hn::Lanes(d), stride = taps.stride, outputs = taps.first.size(), plane_size = width + stride;
  scratch.resize(channels * plane_size);
  widen(row, width, channels, scratch.data(), plane_size);
  for (int c = 0; c < channels; ++c) {
    const int32_t* weights = taps.weights.data();
    for (int i = 0; i < outputs; ++i, weights += stride) {
      const int32_t* in = scratch.data() + c * plane_size + taps.first[i];
      auto sum = hn::Zero(d);
      for (int k = 0; k < stride; k += lanes)
        sum = hn::Add(sum, hn::Mul(hn::LoadU(d, in + k), hn::LoadU(d, weights + k)));
      out[i * channels + c] = to_pixel(hn::GetLane(hn::SumOfLanes(d, sum)));
    }
  }
}

void down(const uint8_t* rows, int length, const int32_t* weights, int count, uint8_t* out) {
  const hn::ScalableTag<int32_t> d;
  const hn::Rebind<uint8_t, decltype(d)> bytes;
  const int lanes = hn::Lanes(d);
  int x = 0;
  for (; x + lanes <= length; x += lanes) {
    auto sum = hn::Set(d, kRounding);
    for (int k = 0; k < count; ++k) {
      sum = hn::Add(sum, hn::Mul(hn::PromoteTo(d, hn::LoadU(bytes, rows + k * length + x)), hn::Set(d, weights[k])));
    }
    hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRight<ResizeTaps::kFractionBits>(sum)), bytes, out + x);
  }
  for (; x < length; ++x) {
    int32_t sum = 0;
    for (int k = 0; k < count; ++k) sum += rows[k * length + x] * weights[k];
    out[x] = to_pixel(sum);
  }
}

bool grey(const uint8_t* row, int width, int samples, uint8_t* out) {
  const hn::ScalableTag<uint8_t> d;
  const int lanes = hn::Lanes(d);
  int x = 0;
  for (; x + lanes <= width; x += lanes) {
    hn::Vec<decltype(d)> red, green, blue, alpha;
    if (samples == 3) {
      hn::LoadInterleaved3(d, row + 3 * x, red, green, blue);
    } else {
      hn::LoadInterleaved4(d, row + 4 * x, red, green, blue, alpha);
    }
    if (!hn::AllTrue(d, hn::And(hn::Eq(red, green), hn::Eq(red, blue)))) return false;
    hn::StoreU(red, d, out + x);
  }
  for (; x < width; ++x) {
    const uint8_t* pixel = row + x * samples;
    if (pixel[0] != pixel[1] || pixel[0] != pixel[2]) return false;
    out[x] = pixel[0];
  }
  return true;
}

}  // namespace
}  // namespace effnet::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace effnet {

HWY_EXPORT(across);
HWY_EXPORT(down);
HWY_EXPORT(grey);

void filter_across(const uint8_t* row, int width, int channels, const ResizeTaps& taps, std::vector<int32_t>& scratch,
                   uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(across)(row, width, channels, taps, scratch, out);
}

void filter_down(const uint8_t* rows, int length, const int32_t* weights, int count, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(down)(rows, length, weights, count, out);
}

bool copy_if_grey(const uint8_t* row, int width, int samples, uint8_t* out) {
  return HWY_DYNAMIC_DISPATCH(grey)(row, width, samples, out);
}

}  // namespace effnet
#endif
