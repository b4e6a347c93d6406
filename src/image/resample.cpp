#include "image/resample.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/resample.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringloader::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// One output row of `width` pixels. A lane is a pixel, so each weight is a plain broadcast.
HWY_INLINE void weigh_rows(const Pixel* in, std::ptrdiff_t stride, const std::int32_t* weights,
                           int taps, int width, Pixel* out) {
  const hn::CappedTag<std::int32_t, kVectorPixels> d;
  const auto byte = hn::Set(d, 0xFF);
  const auto half = hn::Set(d, 1 << (kWeightBits - 1));
  for (int x = 0; x < width; x += static_cast<int>(hn::Lanes(d))) {
    auto red = half;
    auto green = half;
    auto blue = half;
    for (int tap = 0; tap < taps; ++tap) {
      const auto weight = hn::Set(d, weights[tap]);
      const auto pixels =
          hn::LoadU(d, reinterpret_cast<const std::int32_t*>(in + tap * stride + x));
      red = hn::Add(red, hn::Mul(hn::And(pixels, byte), weight));
      green = hn::Add(green, hn::Mul(hn::And(hn::ShiftRight<8>(pixels), byte), weight));
      blue = hn::Add(blue, hn::Mul(hn::And(hn::ShiftRight<16>(pixels), byte), weight));
    }
    red = hn::Min(hn::Max(hn::ShiftRight<kWeightBits>(red), hn::Zero(d)), byte);
    green = hn::Min(hn::Max(hn::ShiftRight<kWeightBits>(green), hn::Zero(d)), byte);
    blue = hn::Min(hn::Max(hn::ShiftRight<kWeightBits>(blue), hn::Zero(d)), byte);
    const auto packed = hn::Or(red, hn::Or(hn::ShiftLeft<8>(green), hn::ShiftLeft<16>(blue)));
    hn::StoreU(packed, d, reinterpret_cast<std::int32_t*>(out + x));
  }
}

HWY_INLINE void weigh_image(View in, const Weights& weights, int width, View out) {
  const std::int32_t* values = weights.values.data();
  Pixel* row = out.data;
  for (const Range taps : weights.taps) {
    weigh_rows(in.row(taps.begin), in.stride, values, taps.length(), width, row);
    values += taps.length();
    row += out.stride;
  }
}

using Quad = std::array<Pixel*, 4>;

/// Four pixels from each of `in` become one pixel in each of `out`.
HWY_INLINE void transpose_block(const Quad& in, const Quad& out) {
#if HWY_TARGET == HWY_SCALAR
  for (std::size_t i = 0; i < 4; ++i) {
    for (std::size_t j = 0; j < 4; ++j) out[i][j] = in[j][i];
  }
#else
  const hn::FixedTag<std::uint32_t, 4> d;
  const auto a = hn::LoadU(d, in[0]);
  const auto b = hn::LoadU(d, in[1]);
  const auto c = hn::LoadU(d, in[2]);
  const auto e = hn::LoadU(d, in[3]);
  const auto ac_low = hn::InterleaveLower(d, a, c);
  const auto be_low = hn::InterleaveLower(d, b, e);
  const auto ac_high = hn::InterleaveUpper(d, a, c);
  const auto be_high = hn::InterleaveUpper(d, b, e);
  hn::StoreU(hn::InterleaveLower(d, ac_low, be_low), d, out[0]);
  hn::StoreU(hn::InterleaveUpper(d, ac_low, be_low), d, out[1]);
  hn::StoreU(hn::InterleaveLower(d, ac_high, be_high), d, out[2]);
  hn::StoreU(hn::InterleaveUpper(d, ac_high, be_high), d, out[3]);
#endif
}

/// Moves pixels between the rows of `image` from `top` on and a strip that holds them transposed.
/// Below the image's end its last row stands in, so both directions see the same values there.
template <bool kIntoStrip>
HWY_INLINE void transpose_strip(View image, int top, Pixel* strip) {
  const auto row = [&](int y) { return image.row(std::min(top + y, image.size.height - 1)); };
  for (int y = 0; y < kVectorPixels; y += 4) {
    const Quad rows{row(y), row(y + 1), row(y + 2), row(y + 3)};
    for (std::ptrdiff_t x = 0; x < image.size.width; x += 4) {
      constexpr std::ptrdiff_t kStep = kVectorPixels;
      Pixel* first = strip + x * kStep + y;
      const Quad in_image{rows[0] + x, rows[1] + x, rows[2] + x, rows[3] + x};
      const Quad in_strip{first, first + kStep, first + 2 * kStep, first + 3 * kStep};
      transpose_block(kIntoStrip ? in_image : in_strip, kIntoStrip ? in_strip : in_image);
    }
  }
}

void rows_kernel(View in, const Weights& weights, View out) {
  weigh_image(in, weights, out.size.width, out);
}

/// Turns a strip of rows on its side, where columns are rows, and turns the result back.
void columns_kernel(View in, const Weights& weights, View out, Buffer& scratch) {
  const auto before = static_cast<int>(whole_vectors(in.size.width));
  const auto after = static_cast<int>(whole_vectors(out.size.width));
  const View strips = make_image(scratch, {before + after, kVectorPixels});
  const View result = strips.part({{before, before + after}, {0, kVectorPixels}});
  for (int top = 0; top < in.size.height; top += kVectorPixels) {
    transpose_strip<true>(in, top, strips.data);
    weigh_image(strips, weights, kVectorPixels, result);
    transpose_strip<false>(out, top, result.data);
  }
}

}  // namespace
}  // namespace ringloader::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader {

HWY_EXPORT(rows_kernel);
HWY_EXPORT(columns_kernel);

void resample_rows(View in, const Weights& weights, View out) {
  HWY_DYNAMIC_DISPATCH(rows_kernel)(in, weights, out);
}

void resample_columns(View in, const Weights& weights, View out, Buffer& scratch) {
  HWY_DYNAMIC_DISPATCH(columns_kernel)(in, weights, out, scratch);
}

}  // namespace ringloader
#endif
