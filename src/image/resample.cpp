#include "image/resample.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/resample.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringloader::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Lanes = hn::CappedTag<std::int32_t, kVectorPixels>;

template <int kChannel>
HWY_INLINE hn::Vec<Lanes> channel_of(hn::Vec<Lanes> pixels) {
  const Lanes d;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3
  if constexpr (kChannel > 0) {                             // One instruction instead of two.
    constexpr std::int32_t kFirst = kChannel - 0x7F7F8000;  // A byte of 0x80 gives zero.
    alignas(16) static constexpr std::array kBytes{kFirst, kFirst + 4, kFirst + 8, kFirst + 12};
    return hn::TableLookupBytesOr0(pixels, hn::LoadDup128(d, kBytes.data()));
  }
#endif
  return hn::And(hn::ShiftRight<8 * kChannel>(pixels), hn::Set(d, 0xFF));
}

/// Rounds a sum down to a byte, and moves that to its place in a pixel.
template <int kChannel, bool kClamps>
HWY_INLINE hn::Vec<Lanes> placed(hn::Vec<Lanes> sum) {
  const Lanes d;
  if constexpr (kClamps) sum = hn::Clamp(sum, hn::Zero(d), hn::Set(d, (256 << kWeightBits) - 1));
  sum = hn::ShiftRight<kWeightBits - 8 * kChannel>(sum);
  return kChannel == 0 ? sum : hn::And(sum, hn::Set(d, 0xFF << 8 * kChannel));
}

/// One output row of `width` pixels. A lane is a pixel, so each weight is a plain broadcast.
/// `Count` is an int, or a constant that unrolls the loop.
template <bool kClamps, typename Count>
HWY_INLINE void weigh_rows(const Pixel* in, std::ptrdiff_t stride,
                           const std::int32_t* HWY_RESTRICT weights, Count taps, int width,
                           Pixel* HWY_RESTRICT out) {
  const Lanes d;
  const auto half = hn::Set(d, 1 << (kWeightBits - 1));
  for (int x = 0; x < width; x += static_cast<int>(hn::Lanes(d))) {
    auto red = half;
    auto green = half;
    auto blue = half;
    for (int tap = 0; tap < taps; ++tap) {
      const auto weight = hn::Set(d, weights[tap]);
      const auto pixels =
          hn::LoadU(d, reinterpret_cast<const std::int32_t*>(in + tap * stride + x));
      red = hn::Add(red, hn::Mul(channel_of<0>(pixels), weight));
      green = hn::Add(green, hn::Mul(channel_of<1>(pixels), weight));
      blue = hn::Add(blue, hn::Mul(channel_of<2>(pixels), weight));
    }
    hn::StoreU(hn::Or(hn::Or(placed<0, kClamps>(red), placed<1, kClamps>(green)),
                      placed<2, kClamps>(blue)),
               d, reinterpret_cast<std::int32_t*>(out + x));
  }
}

HWY_INLINE void weigh_image(View in, const Weights& weights, int width, View out) {
  const std::int32_t* values = weights.values.data();
  const bool may_overshoot = weights.may_overshoot;
  Pixel* row = out.data;
  for (const Range taps : weights.taps) {
    const Pixel* const first = in.row(taps.begin);
    const int count = taps.length();
    if (may_overshoot) {
      weigh_rows<true>(first, in.stride, values, count, width, row);
    } else if (count == 2) {
      weigh_rows<false>(first, in.stride, values, std::integral_constant<int, 2>(), width, row);
    } else if (count == 3) {
      weigh_rows<false>(first, in.stride, values, std::integral_constant<int, 3>(), width, row);
    } else if (count == 4) {
      weigh_rows<false>(first, in.stride, values, std::integral_constant<int, 4>(), width, row);
    } else {
      weigh_rows<false>(first, in.stride, values, count, width, row);
    }
    values += count;
    row += out.stride;
  }
}

#if HWY_TARGET == HWY_SCALAR

template <bool kIntoStrip>
HWY_INLINE void transpose_strip(View image, int top, Pixel* strip) {
  for (int y = 0; y < std::min(kVectorPixels, image.size.height - top); ++y) {
    for (std::ptrdiff_t x = 0; x < image.size.width; ++x) {
      Pixel& in_image = image.row(top + y)[x];
      Pixel& in_strip = strip[x * kVectorPixels + y];
      (kIntoStrip ? in_strip : in_image) = kIntoStrip ? in_image : in_strip;
    }
  }
}

#else

/// A vector holds four pixels of a row, and if it has room those of the row four further down.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
constexpr int kRowsAtOnce = 8;
#else
constexpr int kRowsAtOnce = 4;
#endif
using Rows = std::array<Pixel*, kRowsAtOnce>;

template <typename D>
HWY_INLINE hn::Vec<D> load_rows(D d, const Rows& rows, std::size_t y, std::ptrdiff_t x) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, rows[y] + x);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, hn::LoadU(half, rows[y + 4] + x), hn::LoadU(half, rows[y] + x));
  }
}

template <typename D>
HWY_INLINE void store_rows(hn::Vec<D> pixels, D d, const Rows& rows, std::size_t y,
                           std::ptrdiff_t x) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    hn::StoreU(pixels, d, rows[y] + x);
  } else {
    const hn::Half<D> half;
    hn::StoreU(hn::LowerHalf(half, pixels), half, rows[y] + x);
    hn::StoreU(hn::UpperHalf(half, pixels), half, rows[y + 4] + x);
  }
}

/// Moves pixels between the rows of `image` from `top` on and a strip that holds them transposed.
/// Below the image's end its last row stands in, so both directions see the same values there.
template <bool kIntoStrip>
HWY_INLINE void transpose_strip(View image, int top, Pixel* strip) {
  const hn::FixedTag<Pixel, kRowsAtOnce> d;
  using Vector = hn::Vec<decltype(d)>;
  for (int y = 0; y < kVectorPixels; y += kRowsAtOnce) {
    Rows rows{};
    for (int i = 0; i < kRowsAtOnce; ++i) {
      rows[i] = image.row(std::min(top + y + i, image.size.height - 1));
    }
    for (std::ptrdiff_t x = 0; x < image.size.width; x += 4) {
      const auto in_strip = [=](std::ptrdiff_t i) { return strip + (x + i) * kVectorPixels + y; };
      const auto load = [&](std::ptrdiff_t i) HWY_ATTR {
        return kIntoStrip ? load_rows(d, rows, i, x) : hn::LoadU(d, in_strip(i));
      };
      const auto store = [&](std::ptrdiff_t i, Vector pixels) HWY_ATTR {
        kIntoStrip ? hn::StoreU(pixels, d, in_strip(i)) : store_rows(pixels, d, rows, i, x);
      };
      const Vector a = load(0);
      const Vector b = load(1);
      const Vector c = load(2);
      const Vector e = load(3);
      const Vector ac_low = hn::InterleaveLower(d, a, c);
      const Vector be_low = hn::InterleaveLower(d, b, e);
      const Vector ac_high = hn::InterleaveUpper(d, a, c);
      const Vector be_high = hn::InterleaveUpper(d, b, e);
      store(0, hn::InterleaveLower(d, ac_low, be_low));
      store(1, hn::InterleaveUpper(d, ac_low, be_low));
      store(2, hn::InterleaveLower(d, ac_high, be_high));
      store(3, hn::InterleaveUpper(d, ac_high, be_high));
    }
  }
}

#endif

Range strip_at(int top, View image) {
  return {top, std::min(top + kVectorPixels, image.size.height)};
}

// With many taps, an instruction that sums four products of bytes is over twice as fast.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL && (HWY_MAJOR > 1 || HWY_MINOR > 0)

/// Like `transpose_strip`, but each four columns become four reds, four greens and four blues.
HWY_INLINE void transpose_into_quads(View image, Pixel* strip) {
  const hn::FixedTag<Pixel, kVectorPixels> d;
  alignas(16) static constexpr std::array<Pixel, 4> kByChannel{0x0C080400, 0x0D090501, 0x0E0A0602,
                                                               0};
  std::array<const Pixel*, kVectorPixels> rows{};
  for (int y = 0; y < kVectorPixels; ++y) rows[y] = image.row(std::min(y, image.size.height - 1));
  using Square = std::array<hn::Vec<decltype(d)>, kVectorPixels>;
  const auto riffled = [&](const Square& in) HWY_ATTR {
    Square out;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < 8; ++i) {
      out[2 * i] = hn::InterleaveWholeLower(d, in[i], in[i + 8]);
      out[2 * i + 1] = hn::InterleaveWholeUpper(d, in[i], in[i + 8]);
    }
    return out;
  };
  for (std::ptrdiff_t x = 0; x < image.size.width; x += kVectorPixels) {
    Square square;
#pragma GCC unroll 16
    for (std::size_t y = 0; y < square.size(); ++y) {
      square[y] =
          hn::TableLookupBytes(hn::LoadU(d, rows[y] + x), hn::LoadDup128(d, kByChannel.data()));
    }
#pragma GCC unroll 4
    for (int round = 0; round < 4; ++round) square = riffled(square);
#pragma GCC unroll 16
    for (std::ptrdiff_t i = 0; i < kVectorPixels; ++i) {
      if (i % 4 < 3) hn::Store(square[i], d, strip + (x + i) * kVectorPixels);
    }
  }
}

constexpr int kDigits = 3;  ///< A weight has so many signed bytes.
using QuadWeights = std::array<std::array<std::int8_t, 4>, kDigits>;

Range quads_under(Range taps) { return {taps.begin / 4, (taps.end + 3) / 4}; }

std::vector<QuadWeights> split_into_digits(const Weights& weights) {
  std::vector<QuadWeights> quads;
  quads.reserve(weights.values.size() / 4 + 2 * weights.taps.size());
  const std::int32_t* value = weights.values.data();
  for (const Range taps : weights.taps) {
    const std::size_t first = quads.size() - quads_under(taps).begin;
    quads.resize(quads.size() + quads_under(taps).length());
    for (int tap = taps.begin; tap < taps.end; ++tap) {
      std::int32_t rest = *value++;
      for (auto& digits : quads[first + tap / 4]) {
        digits[tap % 4] = static_cast<std::int8_t>(rest);
        rest = (rest + 128) >> 8;
      }
    }
  }
  return quads;
}

HWY_INLINE void weigh_quads(const Pixel* strip, const Weights& weights, const QuadWeights* quad,
                            Pixel* out) {
  const Lanes d;
  const hn::Repartition<std::uint8_t, Lanes> levels;
  const hn::Repartition<std::int8_t, Lanes> digits;
  for (const Range taps : weights.taps) {
    std::array<std::array<hn::Vec<Lanes>, kDigits>, 3> sums;  // NOLINT(*-member-init)
    sums.fill({hn::Set(d, 1 << (kWeightBits - 1)), hn::Zero(d), hn::Zero(d)});
    for (std::ptrdiff_t at = quads_under(taps).begin; at < quads_under(taps).end; ++at, ++quad) {
#pragma GCC unroll 9
      for (std::ptrdiff_t i = 0; i < 9; ++i) {
        const Pixel* const four = strip + (4 * at + i / kDigits) * kVectorPixels;
        const auto weight = hn::Set(d, std::bit_cast<std::int32_t>((*quad)[i % kDigits]));
        auto& sum = sums[i / kDigits][i % kDigits];
        sum = hn::SumOfMulQuadAccumulate(
            d, hn::Load(levels, reinterpret_cast<const std::uint8_t*>(four)),
            hn::BitCast(digits, weight), sum);
      }
    }
    const auto total = [&](std::size_t channel) HWY_ATTR {
      const auto& [low, middle, high] = sums[channel];
      return hn::Add(low, hn::Add(hn::ShiftLeft<8>(middle), hn::ShiftLeft<16>(high)));
    };
    hn::Store(hn::Or(hn::Or(placed<0, true>(total(0)), placed<1, true>(total(1))),
                     placed<2, true>(total(2))),
              d, reinterpret_cast<std::int32_t*>(out));
    out += kVectorPixels;
  }
}

/// False, having done nothing, where it would be no faster.
bool weigh_by_quads(const RowSource& in, const Weights& weights, View strips, View result,
                    View out) {
  constexpr std::int32_t kLargest = 0x7F7F7F;
  const auto is_small = [](std::int32_t weight) { return std::abs(weight) <= kLargest; };
  if (weights.values.size() < 4 * weights.taps.size() ||
      !std::ranges::all_of(weights.values, is_small)) {
    return false;
  }
  const std::vector<QuadWeights> quads = split_into_digits(weights);
  for (int top = 0; top < out.size.height; top += kVectorPixels) {
    transpose_into_quads(in(strip_at(top, out)), strips.data);
    weigh_quads(strips.data, weights, quads.data(), result.data);
    transpose_strip<false>(out, top, result.data);
  }
  return true;
}

#else

bool weigh_by_quads(const RowSource&, const Weights&, View, View, View) { return false; }

#endif

void rows_kernel(View in, const Weights& weights, View out) {
  weigh_image(in, weights, out.size.width, out);
}

/// Turns a strip of rows on its side, where columns are rows, and turns the result back.
void columns_kernel(const RowSource& in, int width, const Weights& weights, View out,
                    Buffer& scratch) {
  const auto before = static_cast<int>(whole_vectors(width));
  const auto after = static_cast<int>(whole_vectors(out.size.width));
  const View strips = make_image(scratch, {before + after, kVectorPixels});
  const View result = strips.part({{before, before + after}, {0, kVectorPixels}});
  if (weigh_by_quads(in, weights, strips, result, out)) return;
  for (int top = 0; top < out.size.height; top += kVectorPixels) {
    transpose_strip<true>(in(strip_at(top, out)), 0, strips.data);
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
  const auto rows = [&](Range some) { return in.part({some, {0, in.size.width}}); };
  resample_columns(rows, in.size.width, weights, out, scratch);
}

void resample_columns(const RowSource& in, int width, const Weights& weights, View out,
                      Buffer& scratch) {
  HWY_DYNAMIC_DISPATCH(columns_kernel)(in, width, weights, out, scratch);
}

}  // namespace ringloader
#endif
