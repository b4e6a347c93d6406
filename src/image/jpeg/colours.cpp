#include <algorithm>

#include "image/jpeg/samples.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/jpeg/colours.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include "image/jpeg/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ringloader::jpeg::HWY_NAMESPACE {
namespace {

#if RINGLOADER_HAS_JPEG_KERNELS

HWY_INLINE hn::Vec<Shorts> load_samples(const std::uint8_t* samples) {
  return hn::PromoteTo(Shorts(), hn::LoadU(hn::Rebind<std::uint8_t, Shorts>(), samples));
}

/// Each is clamped to a byte. The last vector of a row may run into the next row, or into the
/// slack.
HWY_INLINE void store_pixels(hn::Vec<Shorts> red, hn::Vec<Shorts> green, hn::Vec<Shorts> blue,
                             Pixel* out) {
  const hn::RebindToUnsigned<Shorts> d;
#if HWY_MAJOR > 1 || HWY_MINOR > 0
  const hn::Repartition<std::uint8_t, Shorts> bytes;
  const auto outer = hn::ReorderDemote2To(bytes, red, blue);
  const auto middle = hn::ReorderDemote2To(bytes, green, hn::Zero(Shorts()));
  const auto low = hn::InterleaveLower(bytes, outer, middle);
  const auto high = hn::InterleaveUpper(bytes, outer, middle);
#else
  const auto clamped = [](hn::Vec<Shorts> level) HWY_ATTR {
    return hn::Min(hn::Max(level, hn::Zero(Shorts())), hn::Set(Shorts(), 255));
  };
  const auto low = hn::Or(clamped(red), hn::ShiftLeft<8>(clamped(green)));
  const auto high = clamped(blue);
#endif
  hn::StoreInterleaved2(hn::BitCast(d, low), hn::BitCast(d, high), d,
                        reinterpret_cast<std::uint16_t*>(out));
}

/// `value * fraction / 32768`, rounded.
HWY_INLINE hn::Vec<Shorts> scaled(hn::Vec<Shorts> value, std::int16_t fraction) {
  const Shorts d;
  return hn::MulFixedPoint15(value, hn::Set(d, fraction));
}

HWY_INLINE void convert_row(const std::array<const std::uint8_t*, 3>& in, int width, Pixel* out) {
  const Shorts d;
  const auto green_share = [&](hn::Vec<Shorts> pairs) HWY_ATTR {  // -0.34414 Cb + (1 - 0.71414) Cr
    return hn::ShiftRight<16>(
        add_products(pairs, set_pairs(-22554, 18734), hn::Set(Ints(), 1 << 15)));
  };
  const auto [lumas, blues, reds] = in;
  for (int x = 0; x < width; x += kShorts) {
    const auto luma = load_samples(lumas + x);
    const auto cb = hn::Sub(load_samples(blues + x), hn::Set(d, 128));
    const auto cr = hn::Sub(load_samples(reds + x), hn::Set(d, 128));
    const auto red = hn::Add(cr, scaled(cr, 13173));                // 1.402 Cr
    const auto blue = hn::Add(hn::Add(cb, cb), scaled(cb, -7471));  // 1.772 Cb
    const auto green = hn::Sub(hn::ReorderDemote2To(d, green_share(hn::InterleaveLower(d, cb, cr)),
                                                    green_share(hn::InterleaveUpper(d, cb, cr))),
                               cr);
    store_pixels(hn::Add(luma, red), hn::Add(luma, green), hn::Add(luma, blue), out + x);
  }
}

/// Makes the chroma of one row of pixels, from column `2 * columns.begin` on. Each is three parts
/// of the nearest sample and one of the next, along both axes; at an edge that is the same sample.
HWY_INLINE void upsample_row(const Header& header, const Plane& plane, int y, Range columns,
                             std::int16_t* sums, std::int16_t* out) {
  const Shorts d;
  const Size size = header.chroma_size();
  const bool has_half_rows = header.subsampling().height == 2;
  const int nearest = has_half_rows ? y / 2 : y;
  const int next = has_half_rows ? std::clamp(nearest + y % 2 * 2 - 1, 0, size.height - 1) : y;
  const Range read{std::max(columns.begin - 1, 0), std::min(columns.end + 1, size.width)};
  const std::uint8_t* const nearest_row = plane.at(nearest, read.begin);
  const std::uint8_t* const next_row = plane.at(next, read.begin);
  const auto thrice = [](hn::Vec<Shorts> value)
                          HWY_ATTR { return hn::Add(hn::Add(value, value), value); };

  std::int16_t* const first = sums + 1;
  for (int x = 0; x < read.length(); x += kShorts) {
    hn::StoreU(hn::Add(thrice(load_samples(nearest_row + x)), load_samples(next_row + x)), d,
               first + x);
  }
  first[-1] = first[0];
  first[read.length()] = first[read.length() - 1];

  const std::int16_t* const centres = first + (columns.begin - read.begin);
  const auto left_rounding = hn::Set(d, has_half_rows ? 8 : 4);
  const auto right_rounding = hn::Set(d, has_half_rows ? 7 : 8);
  for (int x = 0; x < columns.length(); x += kShorts) {
    const auto centre = thrice(hn::LoadU(d, centres + x));
    const auto left = hn::Add(hn::Add(centre, hn::LoadU(d, centres + x - 1)), left_rounding);
    const auto right = hn::Add(hn::Add(centre, hn::LoadU(d, centres + x + 1)), right_rounding);
    hn::StoreU(hn::Or(hn::ShiftRight<4>(left), hn::ShiftLeft<8>(hn::ShiftRight<4>(right))), d,
               out + x);
  }
}

/// For chroma that has all columns and half the rows.
HWY_INLINE void blend_rows(const Header& header, const Plane& plane, int y, Range columns,
                           std::uint8_t* out) {
  const Shorts d;
  const hn::Rebind<std::uint8_t, Shorts> bytes;
  const int next = std::clamp(y / 2 + y % 2 * 2 - 1, 0, header.chroma_size().height - 1);
  const std::uint8_t* const nearest_row = plane.at(y / 2, columns.begin);
  const std::uint8_t* const next_row = plane.at(next, columns.begin);
  const auto rounding = hn::Set(d, static_cast<std::int16_t>(1 + y % 2));
  for (int x = 0; x < columns.length(); x += kShorts) {
    const auto nearest = load_samples(nearest_row + x);
    const auto rest = hn::Add(hn::Add(nearest, load_samples(next_row + x)), rounding);
    const auto sum = hn::Add(hn::Add(nearest, nearest), rest);
    hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRight<2>(sum)), bytes, out + x);
  }
}

/// Where a sample stands for over two pixels along an axis, libjpeg only repeats it.
HWY_INLINE void repeat_samples(Size subsampling, const Plane& plane, int y, Range columns,
                               std::uint8_t* out) {
  const int log_width = subsampling.width / 2;
  const int first = columns.begin >> log_width;
  const std::uint8_t* const row = plane.at(y / subsampling.height, first);
  for (int x = columns.begin; x < columns.end; ++x) *out++ = row[(x >> log_width) - first];
}

/// The planes of a large photograph have left the CPU's nearer caches.
constexpr int kRowsAhead = 4;
HWY_INLINE void prefetch_row(const Plane& plane, int row) {
  if (row >= plane.rect.rows.end) return;
  const std::uint8_t* const first = plane.at(row, plane.rect.columns.begin);
  for (std::ptrdiff_t at = 0; at < plane.stride; at += 64) __builtin_prefetch(first + at, 0, 2);
}

void colours_kernel(const Header& header, const Planes& planes, Rect region, View out,
                    Buffer& scratch) {
  const Size subsampling = header.subsampling();
  const int width = region.columns.length();
  const Range halves{region.columns.begin / 2, (region.columns.end + 1) / 2};
  const std::ptrdiff_t room = whole_vectors(halves.length() + 3) + kShorts;
  auto* const rows = scratch.reset<std::int16_t>(4 * room);
  for (int y = region.rows.begin; y < region.rows.end; ++y) {
    prefetch_row(planes[0], y + kRowsAhead);
    for (int i = 1; i < header.components && y % subsampling.height == 0; ++i) {
      prefetch_row(planes[i], y / subsampling.height + kRowsAhead);
    }
    Pixel* const pixels = out.row(y - region.rows.begin);
    std::array<const std::uint8_t*, 3> in{planes[0].at(y, region.columns.begin)};
    if (header.components == 1) {
      for (int x = 0; x < width; x += kShorts) {
        const auto grey = load_samples(in[0] + x);
        store_pixels(grey, grey, grey, pixels + x);
      }
      continue;
    }
    for (std::ptrdiff_t i = 1; i < 3; ++i) {
      std::int16_t* const sums = rows + (2 * i - 2) * room;
      auto* const samples = reinterpret_cast<std::uint8_t*>(sums + room);
      in[i] = samples;
      if (subsampling.area() == 1) {
        in[i] = planes[i].at(y, region.columns.begin);
      } else if (subsampling.height > 2 || subsampling.width > 2) {
        repeat_samples(subsampling, planes[i], y, region.columns, samples);
      } else if (subsampling.width == 1) {
        blend_rows(header, planes[i], y, region.columns, samples);
      } else {
        upsample_row(header, planes[i], y, halves, sums, sums + room);
      }
    }
    convert_row(in, width, pixels);
  }
}

#else

void colours_kernel(const Header&, const Planes&, Rect, View, Buffer&) {}

#endif

}  // namespace
}  // namespace ringloader::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader::jpeg {

HWY_EXPORT(colours_kernel);

void convert_colours(const Header& header, const Planes& planes, Rect region, View out,
                     Buffer& scratch) {
  HWY_DYNAMIC_DISPATCH(colours_kernel)(header, planes, region, out, scratch);
}

}  // namespace ringloader::jpeg
#endif
