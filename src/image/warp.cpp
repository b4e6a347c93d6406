// Plain loops without branches, which the compiler vectorises for each of Highway's targets. Every
// rounding is the original's: a std::fma is one that torch makes, and no other may be made.
#include "image/warp.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/warp.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringloader::HWY_NAMESPACE {
namespace {

struct Source {
  const Pixel* data;
  int stride;
  int height;
  int width;

  explicit Source(View in)
      : data(in.data),
        stride(static_cast<int>(in.stride)),
        height(in.size.height),
        width(in.size.width) {}

  /// The nearest one, for a place outside.
  [[nodiscard]] HWY_INLINE Pixel at(int y, int x) const {
    return data[std::min(std::max(y, 0), height - 1) * stride +
                std::min(std::max(x, 0), width - 1)];
  }

  template <typename T>
  [[nodiscard]] HWY_INLINE bool has(T y, T x) const {
    const int down = static_cast<int>(y >= 0) & static_cast<int>(y < static_cast<T>(height));
    return (down & static_cast<int>(x >= 0) & static_cast<int>(x < static_cast<T>(width))) != 0;
  }
};

/// A row's places are found first, and its pixels then, which keeps both loops simple.
template <typename Real, typename Locate, typename Sample>
HWY_INLINE void each_place(View out, Locate locate, Sample sample) {
  constexpr int kRun = 256;
  std::array<Real, kRun> xs;     // NOLINT(*-member-init): written before it is read
  std::array<Real, kRun> ys;     // NOLINT(*-member-init)
  std::array<Pixel, kRun> made;  // NOLINT(*-member-init)
  for (int y = 0; y < out.size.height; ++y) {
    for (int first = 0; first < out.size.width; first += kRun) {
      const auto count = static_cast<int>(whole_vectors(std::min(kRun, out.size.width - first)));
      for (int i = 0; i < count; ++i) locate(y, first + i, ys[i], xs[i]);
      for (int i = 0; i < count; ++i) made[i] = sample(ys[i], xs[i]);
      std::copy_n(made.data(), count, out.row(y) + first);
    }
  }
}

/// Far outside becomes just outside, and so does a NaN.
template <typename Real>
HWY_INLINE Real bounded(Real place, int length) {
  const Real low = place > -4 ? place : -4;
  return low < static_cast<Real>(length + 4) ? low : static_cast<Real>(length + 4);
}

HWY_INLINE double cubic(double before, double from, double to, double after, double part) {
  const double square = 2 * (before - from) + to - after;
  return from + part * (-before + to + part * (square + part * (-before + from - to + after)));
}

template <Filter kFilter>
HWY_INLINE Pixel interpolate_as_pillow(Source in, double y, double x) {
  if (kFilter == Filter::nearest) return in.at(static_cast<int>(y), static_cast<int>(x));
  const double above = std::floor(y - 0.5);
  const double before = std::floor(x - 0.5);
  const double down = y - 0.5 - above;
  const double across = x - 0.5 - before;
  const auto level = [in, top = static_cast<int>(above), left = static_cast<int>(before)](
                         int row, int column, int at) -> double {
    return channel(in.at(top + row, left + column), at);
  };
  return by_channel([=](int at) {
    const auto along = [=](int row) {
      const double from = level(row, 0, at);
      if (kFilter == Filter::bilinear) return from + (level(row, 1, at) - from) * across;
      return cubic(level(row, -1, at), from, level(row, 1, at), level(row, 2, at), across);
    };
    if (kFilter == Filter::bilinear)
      return static_cast<int>(along(0) + (along(1) - along(0)) * down);
    const auto value = static_cast<int>(cubic(along(-1), along(0), along(1), along(2), down));
    return std::min(std::max(value, 0), 255);
  });
}

template <Filter kFilter, bool kPerspective>
HWY_FLATTEN void warp_as_pillow(Source in, std::array<double, 8> map, Pixel fill, View out) {
  each_place<double>(
      out,
      [=](int row, int column, double& y, double& x) {
        const double across = column + 0.5;
        const double down = row + 0.5;
        const double divisor = kPerspective ? map[6] * across + map[7] * down + 1 : 1;
        x = bounded((map[0] * across + map[1] * down + map[2]) / divisor, in.width);
        y = bounded((map[3] * across + map[4] * down + map[5]) / divisor, in.height);
      },
      [=](double y, double x) {
        const Pixel pixel = interpolate_as_pillow<kFilter>(in, y, x);
        return in.has(y, x) ? pixel : fill;
      });
}

/// Pillow adds the steps up, and the rounding of those sums shows.
void scale_as_pillow(Source in, const std::array<double, 8>& map, Pixel fill, View out) {
  double y = map[5] + map[4] * 0.5;
  for (int row = 0; row < out.size.height; ++row, y += map[4]) {
    double x = map[2] + map[0] * 0.5;
    Pixel* to = out.row(row);
    for (int column = 0; column < out.size.width; ++column, x += map[0]) {
      to[column] = in.has(y, x) ? in.at(static_cast<int>(y), static_cast<int>(x)) : fill;
    }
  }
}

/// Any other affine map of the nearest pixels has 16 fractional bits.
HWY_FLATTEN void pick_as_pillow(Source in, const std::array<double, 8>& map, Pixel fill, View out) {
  const auto fixed = [](double value) {
    return static_cast<std::uint32_t>(static_cast<std::int64_t>(std::floor(value * 65536 + 0.5)));
  };
  const auto axis = [=](int at) {
    return [across = fixed(map[at]), down = fixed(map[at + 1]),
            start = fixed(map[at + 2] + map[at] * 0.5 + map[at + 1] * 0.5)](int row, int column) {
      return static_cast<int>(start + down * row + across * column) >> 16;
    };
  };
  each_place<int>(
      out,
      [x_of = axis(0), y_of = axis(3)](int row, int column, int& y, int& x) {
        x = x_of(row, column);
        y = y_of(row, column);
      },
      [=](int y, int x) {
        const Pixel pixel = in.at(y, x);
        return in.has(y, x) ? pixel : fill;
      });
}

HWY_INLINE Pixel bilinear_as_torch(Source in, float y, float x, bool has_fill, Pixel fill) {
  const auto top = static_cast<int>(std::floor(y));
  const auto left = static_cast<int>(std::floor(x));
  const float down = y - static_cast<float>(top);
  const float across = x - static_cast<float>(left);
  const auto weighted = [=](auto value_of) {
    const auto corner = [=](int row, int column) {
      const int value = value_of(in.at(top + row, left + column));
      return static_cast<float>(in.has(top + row, left + column) ? value : 0);
    };
    const float upper =
        std::fma(corner(0, 1), (1 - down) * across, corner(0, 0) * ((1 - down) * (1 - across)));
    return std::fma(corner(1, 1), down * across,
                    std::fma(corner(1, 0), down * (1 - across), upper));
  };
  const float covered = weighted([](Pixel) { return 1; });
  const float mask = has_fill ? covered : 1;
  return by_channel([=](int at) {
    const auto ground = static_cast<float>(channel(fill, at));
    const float value = weighted([=](Pixel pixel) { return channel(pixel, at); });
    return static_cast<int>(std::nearbyint((value - ground) * mask + ground)) & 0xFF;
  });
}

template <Filter kFilter>
HWY_FLATTEN void warp_as_torch(Source in, const Warp& warp, View out) {
  const float half_height = 0.5F * static_cast<float>(in.height);
  const float half_width = 0.5F * static_cast<float>(in.width);
  std::array<float, 8> map{};
  for (std::size_t i = 0; i < map.size(); ++i) {
    map[i] = static_cast<float>(warp.map[i]) / (i < 3 ? half_width : i < 6 ? half_height : 1);
  }
  const bool perspective = warp.is_perspective;
  const float first_row = perspective ? 0.5F : 0.5F * static_cast<float>(1 - out.size.height);
  const float first_column = perspective ? 0.5F : 0.5F * static_cast<float>(1 - out.size.width);
  const bool fused =
      warp.brush.grid_is_fused && out.size.area() * 6 >= 400;  // Else it has no BLAS.
  const bool has_fill = warp.brush.fill.has_value();
  const Pixel fill = warp.brush.fill.value_or(0);
  each_place<float>(
      out,
      [=](int row, int column, float& y, float& x) {
        const float across = static_cast<float>(column) + first_column;
        const float down = static_cast<float>(row) + first_row;
        const auto product = [=](float first, float second, float third) {
          const float once = std::fma(down, second, across * first);
          return (fused ? once : across * first + down * second) + third;
        };
        const auto place = [=](int at, float half) {
          const float grid = product(map[at], map[at + 1], map[at + 2]);
          const float divided = grid / product(map[6], map[7], 1) - 1;
          return std::fma((perspective ? divided : grid) + 1, half, -0.5F);
        };
        x = bounded(place(0, half_width), in.width);
        y = bounded(place(3, half_height), in.height);
      },
      [=](float y, float x) {
        if (kFilter == Filter::bilinear) return bilinear_as_torch(in, y, x, has_fill, fill);
        const auto row = static_cast<int>(std::nearbyint(y));
        const auto column = static_cast<int>(std::nearbyint(x));
        const Pixel pixel = in.at(row, column);
        return in.has(row, column) ? pixel : fill;
      });
}

void warp_kernel(View image, const Warp& warp, View out) {
  const Source in(image);
  const Filter filter = warp.brush.filter;
  if (warp.library == Library::torch) {
    return (filter == Filter::nearest ? warp_as_torch<Filter::nearest>
                                      : warp_as_torch<Filter::bilinear>)(in, warp, out);
  }
  const Pixel fill = warp.brush.fill.value_or(0);
  const bool perspective = warp.is_perspective;
  if (filter == Filter::bilinear) {
    (perspective ? warp_as_pillow<Filter::bilinear, true>
                 : warp_as_pillow<Filter::bilinear, false>)(in, warp.map, fill, out);
  } else if (filter == Filter::bicubic) {
    (perspective ? warp_as_pillow<Filter::bicubic, true>
                 : warp_as_pillow<Filter::bicubic, false>)(in, warp.map, fill, out);
  } else if (perspective) {
    warp_as_pillow<Filter::nearest, true>(in, warp.map, fill, out);
  } else {
    (warp.map[1] == 0 && warp.map[3] == 0 ? scale_as_pillow : pick_as_pillow)(in, warp.map, fill,
                                                                              out);
  }
}

}  // namespace
}  // namespace ringloader::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader {

HWY_EXPORT(warp_kernel);

bool Warp::is_enormous(Size output) const {
  for (const int y : {0, output.height}) {
    for (const int x : {0, output.width}) {
      const double across = x * map[0] + y * map[1] + map[2];
      const double down = x * map[3] + y * map[4] + map[5];
      if (!(std::abs(across) < 32768 && std::abs(down) < 32768)) return !is_perspective;
    }
  }
  return false;
}

void warp(View in, const Warp& warp, View out) { HWY_DYNAMIC_DISPATCH(warp_kernel)(in, warp, out); }

}  // namespace ringloader
#endif
