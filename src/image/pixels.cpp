#include "image/pixels.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/pixels.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringloader::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

void mirror_kernel(View in, View out) {
  const hn::CappedTag<Pixel, kVectorPixels> d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  const int width = in.size.width;
  for (int y = 0; y < in.size.height; ++y) {
    const Pixel* from = in.row(y);
    Pixel* to = out.row(y);
    int x = 0;
    for (; x + lanes <= width; x += lanes) {
      hn::StoreU(hn::Reverse(d, hn::LoadU(d, from + width - lanes - x)), d, to + x);
    }
    for (; x < width; ++x) to[x] = from[width - 1 - x];
  }
}

void unpack_kernel(ByteImage in, View out) {
  const hn::CappedTag<std::uint8_t, kVectorPixels> d;
  const auto lanes = static_cast<std::ptrdiff_t>(hn::Lanes(d));
  const std::ptrdiff_t width = out.size.width;
  const std::ptrdiff_t plane = in.channel_stride;
  const bool interleaved = in.pixel_stride == 3 && plane == 1;
  const bool vectorised = width >= lanes && (interleaved || in.pixel_stride == 1);
  for (int y = 0; y < out.size.height; ++y) {
    const std::uint8_t* from = in.data + y * in.row_stride;
    Pixel* to = out.row(y);
    for (std::ptrdiff_t x = 0; !vectorised && x < width; ++x) {
      const std::uint8_t* pixel = from + x * in.pixel_stride;
      to[x] = make_pixel(pixel[0], pixel[plane], pixel[2 * plane]);
    }
    for (std::ptrdiff_t next = 0; vectorised && next < width; next += lanes) {
      const std::ptrdiff_t x = std::min(next, width - lanes);  // The last vector overlaps.
      auto red = hn::Zero(d);
      auto green = red;
      auto blue = red;
      if (interleaved) {
        hn::LoadInterleaved3(d, from + 3 * x, red, green, blue);
      } else {
        red = hn::LoadU(d, from + x);
        green = hn::LoadU(d, from + plane + x);
        blue = hn::LoadU(d, from + 2 * plane + x);
      }
      hn::StoreInterleaved4(red, green, blue, hn::Zero(d), d,
                            reinterpret_cast<std::uint8_t*>(to + x));
    }
  }
}

}  // namespace
}  // namespace ringloader::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader {
namespace {

template <typename Element>
void look_up(View in, const ValueTable& table, std::byte* tensor) {
  const auto* entries = reinterpret_cast<const Element*>(table.entries.data());
  const std::ptrdiff_t plane = in.size.area();
  const int width = in.size.width;
  auto* out = reinterpret_cast<Element*>(tensor);
  for (int y = 0; y < in.size.height; ++y, out += width) {
    const Pixel* row = in.row(y);
    if (table.channels == 1) {
      for (int x = 0; x < width; ++x) out[x] = entries[row[x] & 0xFF];
      continue;
    }
    for (int x = 0; x < width; ++x) {
      const Pixel pixel = row[x];
      out[x] = entries[pixel & 0xFF];
      out[plane + x] = entries[256 + (pixel >> 8 & 0xFF)];
      out[2 * plane + x] = entries[512 + (pixel >> 16 & 0xFF)];
    }
  }
}

}  // namespace

HWY_EXPORT(mirror_kernel);
HWY_EXPORT(unpack_kernel);

void write_tensor(View in, const ValueTable& table, std::byte* out) {
  switch (table.element_size) {
    case 1:
      return look_up<std::uint8_t>(in, table, out);
    case 2:
      return look_up<std::uint16_t>(in, table, out);
    case 4:
      return look_up<std::uint32_t>(in, table, out);
    default:
      return look_up<std::uint64_t>(in, table, out);
  }
}

void unpack(ByteImage in, View out) { HWY_DYNAMIC_DISPATCH(unpack_kernel)(in, out); }

void mirror(View in, View out) { HWY_DYNAMIC_DISPATCH(mirror_kernel)(in, out); }

void remap(View in, std::span<const int> rows, std::span<const int> columns, Pixel fill, View out) {
  for (int y = 0; y < out.size.height; ++y) {
    Pixel* to = out.row(y);
    if (rows[y] < 0) {
      std::fill_n(to, columns.size(), fill);
      continue;
    }
    const Pixel* from = in.row(rows[y]);
    for (const int column : columns) *to++ = column < 0 ? fill : from[column];
  }
}

}  // namespace ringloader
#endif
