#include "image/pixels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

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

/// Returns how many of the row's pixels it has done.
HWY_INLINE std::ptrdiff_t spread_triples([[maybe_unused]] const std::uint8_t* from,
                                         [[maybe_unused]] std::ptrdiff_t width,
                                         [[maybe_unused]] Pixel* to) {
  std::ptrdiff_t x = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::Full128<std::uint8_t> d;
  alignas(16) static constexpr std::array<std::uint8_t, 16> kBytes{0, 1, 2, 0x80, 3, 4,  5,  0x80,
                                                                   6, 7, 8, 0x80, 9, 10, 11, 0x80};
  const auto bytes = hn::Load(d, kBytes.data());
#pragma GCC unroll 4
  for (; x < width - 5; x += 4) {
    hn::StoreU(hn::TableLookupBytesOr0(hn::LoadU(d, from + 3 * x), bytes), d,
               reinterpret_cast<std::uint8_t*>(to + x));
  }
#endif
  return x;
}

void unpack_kernel(ByteImage in, View out) {
  constexpr int kRowsAhead = 4;
  const hn::CappedTag<Pixel, kVectorPixels> d;
  const hn::Rebind<std::uint8_t, decltype(d)> bytes;
  const auto lanes = static_cast<std::ptrdiff_t>(hn::Lanes(d));
  const std::ptrdiff_t width = out.size.width;
  const std::ptrdiff_t plane = in.channel_stride;
  const bool interleaved = in.pixel_stride == 3 && plane == 1;
  const bool vectorised = width >= lanes && (interleaved || in.pixel_stride == 1);
  for (int y = 0; y < out.size.height; ++y) {
    const std::uint8_t* from = in.data + y * in.row_stride;
    Pixel* to = out.row(y);
    if (in.pixel_stride == sizeof(Pixel) && plane == 1) {  // The last pixel may have only 3 bytes.
      std::memcpy(to, from, width * sizeof(Pixel) - 1);
      continue;
    }
    if (interleaved && y + kRowsAhead < out.size.height) {  // A cached image is in no CPU cache.
      const std::uint8_t* const ahead = from + kRowsAhead * in.row_stride;
      for (std::ptrdiff_t at = 0; at < 3 * width; at += 64) __builtin_prefetch(ahead + at);
    }
    const std::ptrdiff_t done = interleaved ? spread_triples(from, width, to) : 0;
    for (std::ptrdiff_t x = 0; !vectorised && x < width; ++x) {
      const std::uint8_t* pixel = from + x * in.pixel_stride;
      to[x] = make_pixel(pixel[0], pixel[plane], pixel[2 * plane]);
    }
    for (std::ptrdiff_t next = done; vectorised && next < width; next += lanes) {
      const std::ptrdiff_t x = std::min(next, width - lanes);  // The last vector overlaps.
      auto red = hn::Zero(bytes);
      auto green = red;
      auto blue = red;
      if (interleaved) {
        hn::LoadInterleaved3(bytes, from + 3 * x, red, green, blue);
      } else {
        red = hn::LoadU(bytes, from + x);
        green = hn::LoadU(bytes, from + plane + x);
        blue = hn::LoadU(bytes, from + 2 * plane + x);
      }
      const auto upper = hn::Or(hn::ShiftLeft<8>(hn::PromoteTo(d, green)),
                                hn::ShiftLeft<16>(hn::PromoteTo(d, blue)));
      hn::StoreU(hn::Or(hn::PromoteTo(d, red), upper), d, to + x);
    }
  }
}

void pack_kernel(View in, int channels, std::uint8_t* out, bool is_blue_first) {
  const hn::CappedTag<std::uint8_t, 32> d;
  const auto lanes = static_cast<std::ptrdiff_t>(hn::Lanes(d));
  const std::ptrdiff_t width = in.size.width;
  for (int y = 0; y < in.size.height; ++y, out += width * channels) {
    if (channels == 1) {
      std::transform(in.row(y), in.row(y) + width, out, [](Pixel pixel) { return pixel & 0xFF; });
      continue;
    }
    const auto* from = reinterpret_cast<const std::uint8_t*>(in.row(y));
    std::ptrdiff_t x = 0;
    for (; x + lanes <= width; x += lanes) {
      auto red = hn::Zero(d);
      auto green = red;
      auto blue = red;
      auto unused = red;
      hn::LoadInterleaved4(d, from + 4 * x, red, green, blue, unused);
      hn::StoreInterleaved3(is_blue_first ? blue : red, green, is_blue_first ? red : blue, d,
                            out + 3 * x);
    }
    for (; x < width; ++x) {
      for (int at = 0; at < 3; ++at) out[3 * x + at] = from[4 * x + (is_blue_first ? 2 - at : at)];
    }
  }
}

void planes_kernel(View in, int channels, std::uint8_t* HWY_RESTRICT out) {
  const int width = in.size.width;
  for (int shift = 0; shift < 8 * channels; shift += 8) {
    for (int y = 0; y < in.size.height; ++y, out += width) {
      const Pixel* const HWY_RESTRICT row = in.row(y);
      for (int x = 0; x < width; ++x) out[x] = static_cast<std::uint8_t>(row[x] >> shift);
    }
  }
}

/// False, having written nothing, where looking up is faster.
bool formula_kernel(View in, std::span<const Formula> formulas, float* out) {
  const hn::CappedTag<float, kVectorPixels> d;
  const hn::RebindToSigned<decltype(d)> integers;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  const int width = in.size.width;
  if (lanes < 8 || width < lanes) return false;
  for (std::size_t channel = 0; channel < formulas.size(); ++channel) {
    const auto high = hn::Set(d, formulas[channel].high);
    const auto low = hn::Set(d, formulas[channel].low);
    const auto mean = hn::Set(d, formulas[channel].mean);
    const auto deviation = hn::Set(d, formulas[channel].deviation);
    const bool divides = formulas[channel].deviation != 1;
    const auto shift = static_cast<int>(8 * channel);
    for (int y = 0; y < in.size.height; ++y, out += width) {
      const auto* row = reinterpret_cast<const std::int32_t*>(in.row(y));
      for (int next = 0; next < width; next += lanes) {
        const int x = std::min(next, width - lanes);
        const auto pixels = hn::ShiftRightSame(hn::LoadU(integers, row + x), shift);
        const auto value = hn::ConvertTo(d, hn::And(pixels, hn::Set(integers, 0xFF)));
        const auto scaled = hn::Add(hn::Mul(value, high), hn::Mul(value, low));
        const auto shifted = hn::Sub(scaled, mean);
        hn::StoreU(divides ? hn::Div(shifted, deviation) : shifted, d, out + x);
      }
    }
  }
  return true;
}

}  // namespace
}  // namespace ringloader::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader {
namespace {

template <typename Element>
void look_up(View in, const ValueTable& table, Element* out) {
  const auto* entries = reinterpret_cast<const Element*>(table.entries.data());
  const std::ptrdiff_t plane = in.size.area();
  const int width = in.size.width;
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

template <typename Element>
void cover(const Patch& patch, Size size, const ValueTable& table, Element* out) {
  const auto* values = reinterpret_cast<const Element*>(table.patch_values.data());
  const auto [rows, columns] = patch.rect;
  for (int at = 0; at < table.channels; ++at, out += size.area()) {
    for (std::ptrdiff_t y = rows.begin; y < rows.end; ++y) {
      std::fill_n(out + y * size.width + columns.begin, columns.length(),
                  values[patch.value * table.channels + at]);
    }
  }
}

}  // namespace

HWY_EXPORT(formula_kernel);
HWY_EXPORT(mirror_kernel);
HWY_EXPORT(pack_kernel);
HWY_EXPORT(planes_kernel);
HWY_EXPORT(unpack_kernel);

void ValueTable::find_formulas(std::span<const float> means, std::span<const float> deviations) {
  // Times a byte, the first part is exact, and the sum then rounds as a division by 255 does.
  constexpr float kHigh = 0x1.01p-8F;
  constexpr auto kLow = static_cast<float>(1.0 / 255 - kHigh);
  constexpr std::array<std::array<float, 2>, 3> kScales{{{kHigh, kLow}, {1.0F / 255, 0}, {1, 0}}};
  const auto count = static_cast<std::size_t>(channels);
  is_identity = element_size == 1;
  for (std::size_t i = 0; i < entries.size(); ++i)
    is_identity &= entries[i] == static_cast<std::byte>(i);
  if (element_size != sizeof(float) || means.size() != count || deviations.size() != count) return;
  for (const auto [high, low] : kScales) {
    formulas.clear();
    std::vector<float> computed;
    for (std::size_t channel = 0; channel < count; ++channel) {
      formulas.push_back({high, low, means[channel], deviations[channel]});
      for (int byte = 0; byte < 256; ++byte) {
        const auto value = static_cast<float>(byte);
        computed.push_back((value * high + value * low - means[channel]) / deviations[channel]);
      }
    }
    // Subnormal numbers depend on a thread's flags, and NaNs on the instruction.
    const auto is_usual = [](float value) { return value == 0 || std::isnormal(value); };
    const bool equal = std::ranges::equal(std::as_bytes(std::span(computed)), entries);
    if (equal && std::ranges::all_of(computed, is_usual)) return;
  }
  formulas.clear();
}

void write_tensor(View in, const ValueTable& table, std::byte* out,
                  std::span<const Patch> patches) {
  if (table.is_identity) {
    HWY_DYNAMIC_DISPATCH(planes_kernel)(in, table.channels, reinterpret_cast<std::uint8_t*>(out));
  }
  const bool is_computed =
      table.is_identity ||
      (!table.formulas.empty() &&
       HWY_DYNAMIC_DISPATCH(formula_kernel)(in, table.formulas, reinterpret_cast<float*>(out)));
  const auto write = [&]<typename Element>(Element* elements) {
    if (!is_computed) look_up(in, table, elements);
    for (const Patch& patch : patches) cover(patch, in.size, table, elements);
  };
  switch (table.element_size) {
    case 1:
      return write(reinterpret_cast<std::uint8_t*>(out));
    case 2:
      return write(reinterpret_cast<std::uint16_t*>(out));
    case 4:
      return write(reinterpret_cast<std::uint32_t*>(out));
    default:
      return write(reinterpret_cast<std::uint64_t*>(out));
  }
}

void unpack(ByteImage in, View out) { HWY_DYNAMIC_DISPATCH(unpack_kernel)(in, out); }

void pack(View in, int channels, std::uint8_t* out, bool is_blue_first) {
  HWY_DYNAMIC_DISPATCH(pack_kernel)(in, channels, out, is_blue_first);
}

void copy_pixels(View in, View out) {
  for (int y = 0; y < in.size.height; ++y) std::copy_n(in.row(y), in.size.width, out.row(y));
}

void mirror(View in, View out) { HWY_DYNAMIC_DISPATCH(mirror_kernel)(in, out); }

void remap(View in, std::span<const int> rows, std::span<const int> columns, Pixel fill, View out) {
  // Padding leaves most columns side by side, and those are copied in one go.
  std::size_t begin = columns.size() / 2;
  std::size_t end = begin + (columns[begin] >= 0 ? 1 : 0);
  const auto follows = [&](std::size_t at) {
    return columns[at - 1] >= 0 && columns[at] == columns[at - 1] + 1;
  };
  while (begin < end && begin > 0 && follows(begin)) --begin;
  while (begin < end && end < columns.size() && follows(end)) ++end;

  for (int y = 0; y < out.size.height; ++y) {
    Pixel* to = out.row(y);
    if (rows[y] < 0) {
      std::fill_n(to, columns.size(), fill);
      continue;
    }
    const Pixel* from = in.row(rows[y]);
    const auto pick = [=](int column) { return column < 0 ? fill : from[column]; };
    std::ranges::transform(columns.first(begin), to, pick);
    if (begin < end) std::copy_n(from + columns[begin], end - begin, to + begin);
    std::ranges::transform(columns.subspan(end), to + end, pick);
  }
}

}  // namespace ringloader
#endif
