// Plain loops without branches, which the compiler vectorises for each of Highway's targets. Every
// rounding is the original's: a std::fma is one that torch makes, and no other may be made.
#include "image/colour.h"

#include <algorithm>
#include <array>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/colour.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringloader::HWY_NAMESPACE {
namespace {

template <typename Change>
HWY_INLINE void each_pixel(View in, View out, Change change) {
  const int width = in.size.width;
  for (int y = 0; y < in.size.height; ++y) {
    const Pixel* HWY_RESTRICT from = in.row(y);
    Pixel* HWY_RESTRICT to = out.row(y);
    for (int x = 0; x < width; x += kVectorPixels) {
#pragma GCC unroll 1  // Or it is unrolled before it can be vectorised.
      for (int i = 0; i < kVectorPixels; ++i) to[x + i] = change(from[x + i]);
    }
  }
}

HWY_INLINE float as_float(int level) { return static_cast<float>(level); }
HWY_INLINE int to_level(float value) {
  return static_cast<int>(std::min(std::max(value, 0.0F), 255.0F));
}

template <Library kLibrary>
HWY_INLINE int grey_of(Pixel pixel) {
  const int red = channel(pixel, 0);
  const int green = channel(pixel, 1);
  const int blue = channel(pixel, 2);
  if (kLibrary == Library::pillow)
    return (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16;
  const float two = std::fma(as_float(green), 0.587F, as_float(red) * 0.2989F);
  return static_cast<int>(std::fma(as_float(blue), 0.114F, two));
}

template <Library kLibrary>
struct Kernels {
  static void to_grey(View in, View out) {
    each_pixel(in, out,
               [](Pixel pixel) { return static_cast<Pixel>(grey_of<kLibrary>(pixel)) * 0x010101; });
  }

  static std::int64_t sum_of_grey(View in) {
    std::int64_t total = 0;
    for (int y = 0; y < in.size.height; ++y) {
      const Pixel* row = in.row(y);
      std::uint32_t sum = 0;
      for (int x = 0; x < in.size.width; ++x) sum += grey_of<kLibrary>(row[x]);
      total += sum;
    }
    return total;
  }

  template <typename Other>
  HWY_INLINE static void blend(View in, double factor, View out, Other other_of) {
    const auto share = static_cast<float>(factor);
    const auto rest = static_cast<float>(1 - factor);
    each_pixel(in, out, [=](Pixel pixel) {
      const float other = other_of(pixel);
      return by_channel([=](int at) {
        const float own = as_float(channel(pixel, at));
        return to_level(kLibrary == Library::pillow ? other + share * (own - other)
                                                    : std::fma(other, rest, own * share));
      });
    });
  }

  static void blend_with_level(View in, float level, double factor, View out) {
    blend(in, factor, out, [=](Pixel) { return level; });
  }

  static void blend_with_grey(View in, double factor, View out) {
    blend(in, factor, out, [](Pixel pixel) { return as_float(grey_of<kLibrary>(pixel)); });
  }

  static void blend_with_smoothed(View in, double factor, View out) {
    const auto share = static_cast<float>(factor);
    const auto rest = static_cast<float>(1 - factor);
    const auto [height, width] = in.size;
    for (int y = 0; y < height; ++y) {
      std::copy_n(in.row(y), width, out.row(y));
      if (y == 0 || y == height - 1) continue;
      const auto* HWY_RESTRICT above = reinterpret_cast<const std::uint8_t*>(in.row(y - 1));
      const auto* HWY_RESTRICT row = reinterpret_cast<const std::uint8_t*>(in.row(y));
      const auto* HWY_RESTRICT below = reinterpret_cast<const std::uint8_t*>(in.row(y + 1));
      auto* HWY_RESTRICT to = reinterpret_cast<std::uint8_t*>(out.row(y));
      for (int at = 4; at < 4 * (width - 1); ++at) {
        const int sum = above[at - 4] + above[at] + above[at + 4] + row[at - 4] + 5 * row[at] +
                        row[at + 4] + below[at - 4] + below[at] + below[at + 4];
        // A thirteenth is never near a half, so integers round as the libraries' floats do.
        const float smooth = as_float(static_cast<std::uint16_t>(sum + 6) / 13);
        const float own = as_float(row[at]);
        to[at] = to_level(kLibrary == Library::pillow ? smooth + share * (own - smooth)
                                                      : std::fma(smooth - own, rest, own));
      }
    }
  }
};

/// One colour of the wheel, from the sixth that it lies in, and four levels.
HWY_INLINE Pixel from_wheel(int sixth, int top, int bottom, int falling, int rising) {
  const auto level = [=](int start) {
    const int place = sixth + start >= 6 ? sixth + start - 6 : sixth + start;
    const auto at = [=](int wanted, int value) {
      return -static_cast<int>(place == wanted) & value;
    };
    return at(0, top) | at(1, falling) | at(2, bottom) | at(3, bottom) | at(4, rising) | at(5, top);
  };
  return level(0) | level(4) << 8 | level(2) << 16;
}

// Pillow computes these two partly in doubles. These floats give its result for each of the 2^24
// pixels.

HWY_INLINE Pixel hsv_of(Pixel pixel) {
  const int red = channel(pixel, 0);
  const int green = channel(pixel, 1);
  const int blue = channel(pixel, 2);
  const int top = std::max(red, std::max(green, blue));
  const int range = top - std::min(red, std::min(green, blue));
  const float divisor = as_float(std::max(range, 1));
  const float plus = as_float(top - (red == top ? blue : green == top ? red : green)) / divisor;
  const float minus = as_float(top - (red == top ? green : green == top ? blue : red)) / divisor;
  const float start = red == top ? 0.0F : green == top ? 2.0F : 4.0F;
  const float turn = (plus == 1 ? start + 1 - minus : start - minus + plus) / 6;
  const auto hue = static_cast<int>((turn < 0 ? turn + 1 : turn) * 255);
  const auto saturation = static_cast<int>(as_float(range) / as_float(std::max(top, 1)) * 255);
  return hue | saturation << 8 | top << 16;
}

HWY_INLINE Pixel rgb_of(Pixel hsv, int shift) {
  const int hue = (channel(hsv, 0) + shift) & 0xFF;
  const int top = channel(hsv, 2);
  const int sixth = static_cast<int>((as_float(hue * 6) + 0.5F) * (1.0F / 255));
  const float part = as_float(hue * 6 - sixth * 255);
  const auto less = [=](float share) {
    constexpr float kWhole = 255 * 255;
    const float kept = as_float(top) * (kWhole - as_float(channel(hsv, 1)) * share);
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is never negative, and this vectorises.
    return static_cast<int>(kept * (1 / kWhole) + 0.5F);
  };
  return from_wheel(sixth == 6 ? 0 : sixth, top, less(255), less(part), less(255 - part));
}

HWY_FLATTEN void to_hsv_kernel(View in, View out) {
  each_pixel(in, out, [](Pixel pixel) { return hsv_of(pixel); });
}

HWY_FLATTEN void from_hsv_kernel(View in, View out) {
  each_pixel(in, out, [](Pixel pixel) { return rgb_of(pixel, 0); });
}

HWY_FLATTEN void turn_hue_as_pillow(View in, double turns, View out) {
  const int shift = static_cast<int>(turns * 255);
  // In one loop, a pixel's steps would be too many for the CPU to work on several pixels at once.
  constexpr int kPiece = 512;
  std::array<Pixel, kPiece> pixels;  // NOLINT(*-member-init): written before it is read
  for (int y = 0; y < in.size.height; ++y) {
    for (int x = 0; x < in.size.width; x += kPiece) {
      const Rect piece{{y, y + 1}, {x, std::min(x + kPiece, in.size.width)}};
      const View hsv{pixels.data(), kPiece, piece.size()};
      each_pixel(in.part(piece), hsv, [](Pixel pixel) { return hsv_of(pixel); });
      each_pixel(hsv, out.part(piece), [=](Pixel pixel) { return rgb_of(pixel, shift); });
    }
  }
}

void turn_hue_as_torch(View in, double turns, View out) {
  each_pixel(in, out, [shift = static_cast<float>(turns)](Pixel pixel) {
    constexpr auto kUnit = static_cast<float>(1.0 / 255);
    const float red = as_float(channel(pixel, 0)) * kUnit;
    const float green = as_float(channel(pixel, 1)) * kUnit;
    const float blue = as_float(channel(pixel, 2)) * kUnit;
    const float top = std::max(red, std::max(green, blue));
    const float range = top - std::min(red, std::min(green, blue));
    const float divisor = range == 0 ? 1 : range;
    const float plus = (top - (red == top ? blue : green == top ? red : green)) / divisor;
    const float minus = (top - (red == top ? green : green == top ? blue : red)) / divisor;
    const float start = red == top ? 0.0F : green == top ? 2.0F : 4.0F;
    const float turn = (plus + start - minus) * static_cast<float>(1.0 / 6) + 1;
    const float turned = turn - std::floor(turn) + shift;
    const float sixths = (turned - std::floor(turned)) * 6;
    const float saturation = range / (range == 0 ? 1 : top);

    const auto sixth = static_cast<int>(sixths);
    const float loss = saturation * (sixths - as_float(sixth));
    const auto level = [=](float share) {
      return static_cast<int>(std::min(std::max(share * top, 0.0F), 1.0F) * 255.999F);
    };
    return from_wheel(sixth == 6 ? 0 : sixth, level(1), level(1 - saturation), level(1 - loss),
                      level(loss + (1 - saturation)));
  });
}

using Pillows = Kernels<Library::pillow>;
using Torchs = Kernels<Library::torch>;

void grey_kernel(View in, Library library, View out) {
  (library == Library::pillow ? Pillows::to_grey : Torchs::to_grey)(in, out);
}

std::int64_t sum_kernel(View in, Library library) {
  return (library == Library::pillow ? Pillows::sum_of_grey : Torchs::sum_of_grey)(in);
}

void level_kernel(View in, float level, double factor, Library library, View out) {
  (library == Library::pillow ? Pillows::blend_with_level : Torchs::blend_with_level)(in, level,
                                                                                      factor, out);
}

void saturation_kernel(View in, double factor, Library library, View out) {
  (library == Library::pillow ? Pillows::blend_with_grey : Torchs::blend_with_grey)(in, factor,
                                                                                    out);
}

void sharpness_kernel(View in, double factor, Library library, View out) {
  (library == Library::pillow ? Pillows::blend_with_smoothed : Torchs::blend_with_smoothed)(
      in, factor, out);
}

void hue_kernel(View in, double turns, Library library, View out) {
  (library == Library::pillow ? turn_hue_as_pillow : turn_hue_as_torch)(in, turns, out);
}

}  // namespace
}  // namespace ringloader::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader {

HWY_EXPORT(grey_kernel);
HWY_EXPORT(sum_kernel);
HWY_EXPORT(level_kernel);
HWY_EXPORT(saturation_kernel);
HWY_EXPORT(sharpness_kernel);
HWY_EXPORT(hue_kernel);
HWY_EXPORT(to_hsv_kernel);
HWY_EXPORT(from_hsv_kernel);

void to_hsv(View in, View out) { HWY_DYNAMIC_DISPATCH(to_hsv_kernel)(in, out); }

void from_hsv(View in, View out) { HWY_DYNAMIC_DISPATCH(from_hsv_kernel)(in, out); }

void to_grey(View in, Library library, View out) {
  HWY_DYNAMIC_DISPATCH(grey_kernel)(in, library, out);
}

std::int64_t sum_of_grey(View in, Library library) {
  return HWY_DYNAMIC_DISPATCH(sum_kernel)(in, library);
}

void blend_with_level(View in, float level, double factor, Library library, View out) {
  HWY_DYNAMIC_DISPATCH(level_kernel)(in, level, factor, library, out);
}

void blend_with_grey(View in, double factor, Library library, View out) {
  HWY_DYNAMIC_DISPATCH(saturation_kernel)(in, factor, library, out);
}

void blend_with_smoothed(View in, double factor, Library library, View out) {
  HWY_DYNAMIC_DISPATCH(sharpness_kernel)(in, factor, library, out);
}

void turn_hue(View in, double turns, Library library, View out) {
  HWY_DYNAMIC_DISPATCH(hue_kernel)(in, turns, library, out);
}

}  // namespace ringloader
#endif
