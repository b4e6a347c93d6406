// libjpeg's transform rounds only at the end of each of its two passes. So a pass is a product with
// an integer matrix, which we multiply out directly.
#include "image/jpeg/samples.h"

#include "image/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/jpeg/transform.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include "image/jpeg/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ringloader::jpeg::HWY_NAMESPACE {
namespace {

#if RINGLOADER_HAS_JPEG_KERNELS

/// For the first four outputs, the factors of inputs 0, 4, 2, 6, 1, 3, 5 and 7, with 13 fractional
/// bits. The last four outputs mirror them, with the sign of the odd inputs turned.
constexpr std::array<std::array<std::int16_t, 8>, 4> kFactors{{
    {8192, 8192, 10703, 4433, 11363, 9633, 6437, 2260},
    {8192, -8192, 4433, -10704, 9633, -2259, -11362, -6436},
    {8192, -8192, -4433, 10704, 6437, -11362, 2261, 9633},
    {8192, 8192, -10703, -4433, 2260, -6436, 9633, -11363},
}};

/// For each pair of inputs, its factors in each of the four outputs.
alignas(16) constexpr auto kFactorsByPair = [] {
  std::array<std::int16_t, 32> pairs{};
  for (std::size_t i = 0; i < pairs.size(); ++i) pairs[i] = kFactors[i / 2 % 4][i / 8 * 2 + i % 2];
  return pairs;
}();

/// Added to the first column between the passes, it rounds the second pass and centres on 128.
constexpr int kOffset = 16 + 128 * 32;
constexpr int kLargest = 1 << 14;  ///< Past it, libjpeg's vector code overflows between passes.

constexpr int kBlocksAtOnce = kShorts / 8;
using Rows = std::array<hn::Vec<Shorts>, 8>;

/// One row of each of the blocks.
template <typename D>
HWY_INLINE hn::Vec<D> load_row(D d, const std::int16_t* const* blocks, std::size_t y) {
  if constexpr (hn::MaxLanes(D()) == 8) {
    return hn::Load(d, *blocks + 8 * y);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_row(half, blocks + hn::MaxLanes(D()) / 16, y),
                       load_row(half, blocks, y));
  }
}

HWY_INLINE void transform_columns(Rows& rows) {
  const Shorts d;
  alignas(16) static constexpr std::array<std::int32_t, 4> kFirstHalf{(kOffset << 11) + 1024, 1024,
                                                                      1024, 1024};
  constexpr std::array<std::size_t, 8> kInputs{0, 4, 2, 6, 1, 3, 5, 7};
  std::array<std::array<hn::Vec<Ints>, 8>, 2> halves;  // NOLINT(*-member-init)
#pragma GCC unroll 2
  for (std::size_t half = 0; half < 2; ++half) {
    const auto products = [&](std::size_t pair, std::size_t output, hn::Vec<Ints> sum) HWY_ATTR {
      const auto one = rows[kInputs[2 * pair]];
      const auto other = rows[kInputs[2 * pair + 1]];
      return add_products(
          half == 0 ? hn::InterleaveLower(d, one, other) : hn::InterleaveUpper(d, one, other),
          set_pairs(kFactors[output][2 * pair], kFactors[output][2 * pair + 1]), sum);
    };
    const auto rounding =
        half == 0 ? hn::LoadDup128(Ints(), kFirstHalf.data()) : hn::Set(Ints(), 1024);
#pragma GCC unroll 4
    for (std::size_t output = 0; output < 4; ++output) {
      const std::size_t twin = std::min(output, 3 - output);  // Their even products are shared.
      const auto flat = products(0, twin, rounding);
      const auto wave = products(1, twin, hn::Zero(Ints()));
      const auto even = output == twin ? hn::Add(flat, wave) : hn::Sub(flat, wave);
      const auto odd = products(3, output, products(2, output, hn::Zero(Ints())));
      halves[half][output] = hn::ShiftRight<11>(hn::Add(even, odd));
      halves[half][7 - output] = hn::ShiftRight<11>(hn::Sub(even, odd));
    }
  }
#pragma GCC unroll 8
  for (std::size_t y = 0; y < 8; ++y) rows[y] = hn::ReorderDemote2To(d, halves[0][y], halves[1][y]);
}

HWY_INLINE hn::Vec<Shorts> transform_row(hn::Vec<Shorts> row) {
  const Shorts d;
  const auto pairs = hn::BitCast(Ints(), row);
  const auto products = [&](hn::Vec<Ints> pair, std::size_t which, hn::Vec<Ints> sum) HWY_ATTR {
    return add_products(hn::BitCast(d, pair), hn::LoadDup128(d, &kFactorsByPair[8 * which]), sum);
  };
  const auto zero = hn::Zero(Ints());
  const auto even =
      products(hn::Broadcast<1>(pairs), 1, products(hn::Broadcast<0>(pairs), 0, zero));
  const auto odd = products(hn::Broadcast<3>(pairs), 3, products(hn::Broadcast<2>(pairs), 2, zero));
  return hn::ReorderDemote2To(d, hn::ShiftRight<18>(hn::Add(even, odd)),
                              hn::Shuffle0123(hn::ShiftRight<18>(hn::Sub(even, odd))));
}

/// Blocks that come out side by side. Units start `unit` apart, and each has `1 << log_width`.
struct BlockRow {
  const std::int16_t* first;
  std::ptrdiff_t unit;
  int log_width;
  int count;

  [[nodiscard]] const std::int16_t* operator[](std::ptrdiff_t i) const {
    return first + (i >> log_width) * unit + (i & ((1 << log_width) - 1)) * kBlock;
  }
};

HWY_NOINLINE bool transform_blocks(BlockRow blocks, const Quantiser& quantiser, std::uint8_t* out,
                                   std::ptrdiff_t stride) {
  const Shorts d;
  const hn::Rebind<std::uint8_t, Shorts> bytes;
  alignas(16) static constexpr std::array<std::int16_t, 8> kToUnsigned{
      kLargest - kOffset, kLargest, kLargest, kLargest, kLargest, kLargest, kLargest, kLargest};
  auto extremes = hn::Zero(d);
  for (std::ptrdiff_t i = 0; i < blocks.count; i += kBlocksAtOnce) {
    std::array<const std::int16_t*, kBlocksAtOnce> some{};
    for (std::ptrdiff_t j = 0; j < kBlocksAtOnce; ++j) {
      some[j] = blocks[std::min<std::ptrdiff_t>(i + j, blocks.count - 1)];
    }
    Rows rows;
#pragma GCC unroll 8
    for (std::size_t y = 0; y < 8; ++y) {
      rows[y] = hn::Mul(load_row(d, some.data(), y), hn::LoadDup128(d, &quantiser[8 * y]));
    }
    transform_columns(rows);
#pragma GCC unroll 8
    for (std::ptrdiff_t y = 0; y < 8; ++y) {
      extremes = hn::Or(extremes, hn::Add(rows[y], hn::LoadDup128(d, kToUnsigned.data())));
      hn::StoreU(hn::DemoteTo(bytes, transform_row(rows[y])), bytes, out + y * stride + 8 * i);
    }
  }
  return hn::AllFalse(d, hn::Lt(extremes, hn::Zero(d)));
}

bool units_kernel(const Header& header, const std::int16_t* blocks, int units, int row,
                  const Planes& planes) {
  const std::ptrdiff_t unit = std::ptrdiff_t{kBlock} * header.unit_blocks();
  bool is_sound = true;
  for (int component = 0; component < header.components; ++component) {
    const Size sampling = header.sampling_of(component);
    const Plane& plane = planes[component];
    for (int y = 0; y < sampling.height; ++y, blocks += std::ptrdiff_t{kBlock} * sampling.width) {
      const BlockRow in{blocks, unit, sampling.width / 2, units * sampling.width};
      std::uint8_t* const out = plane.data + plane.stride * 8 * (row * sampling.height + y);
      is_sound &= transform_blocks(in, header.quantisers[component], out, plane.stride);
    }
  }
  return is_sound;
}

#else

bool units_kernel(const Header&, const std::int16_t*, int, int, const Planes&) { return false; }

#endif

bool presence_kernel() { return RINGLOADER_HAS_JPEG_KERNELS; }

}  // namespace
}  // namespace ringloader::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader::jpeg {

HWY_EXPORT(units_kernel);
HWY_EXPORT(presence_kernel);

bool has_kernels() { return !without_own_decoder && HWY_DYNAMIC_DISPATCH(presence_kernel)(); }

bool transform_units(const Header& header, const std::int16_t* blocks, int units, int row,
                     const Planes& planes) {
  return HWY_DYNAMIC_DISPATCH(units_kernel)(header, blocks, units, row, planes);
}

}  // namespace ringloader::jpeg
#endif
