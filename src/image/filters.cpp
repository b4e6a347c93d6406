// Plain loops, which the compiler vectorises for each of Highway's targets. Every rounding is
// Pillow's, so no multiply-add may be fused.
#include "image/filters.h"

#include <algorithm>
#include <cmath>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/filters.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringloader::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

HWY_INLINE int to_level(float value) {
  return static_cast<int>(std::min(std::max(value, 0.0F), 255.0F));
}

HWY_INLINE float level_of(Pixel pixel, int at) { return static_cast<float>(channel(pixel, at)); }

HWY_FLATTEN void blend_kernel(View first, View second, float share, View out) {
  const int width = out.size.width;
  for (int y = 0; y < out.size.height; ++y) {
    const Pixel* one = first.row(y);
    const Pixel* other = second.row(y);
    Pixel* HWY_RESTRICT to = out.row(y);
    for (int x = 0; x < width; ++x) {
      to[x] = by_channel([=](int at) {
        const float from = level_of(one[x], at);
        return to_level(from + share * (level_of(other[x], at) - from));
      });
    }
  }
}

/// Does the squares of four pixels a side, and returns the size that those cover.
HWY_INLINE Size transpose_squares([[maybe_unused]] View in, [[maybe_unused]] View out) {
#if HWY_TARGET == HWY_SCALAR
  return {};
#else
  const hn::Full128<Pixel> d;
  const Size done{in.size.height & ~3, in.size.width & ~3};
  constexpr int kBand = 16;  // A cache line of the output.
  for (int top = 0; top < done.height; top += kBand) {
    for (int x = 0; x < done.width; x += 4) {
      for (int y = top; y < std::min(top + kBand, done.height); y += 4) {
        const auto first = hn::LoadU(d, in.row(y) + x);
        const auto second = hn::LoadU(d, in.row(y + 1) + x);
        const auto third = hn::LoadU(d, in.row(y + 2) + x);
        const auto fourth = hn::LoadU(d, in.row(y + 3) + x);
        const auto even_left = hn::InterleaveLower(d, first, third);
        const auto odd_left = hn::InterleaveLower(d, second, fourth);
        const auto even_right = hn::InterleaveUpper(d, first, third);
        const auto odd_right = hn::InterleaveUpper(d, second, fourth);
        hn::StoreU(hn::InterleaveLower(d, even_left, odd_left), d, out.row(x) + y);
        hn::StoreU(hn::InterleaveUpper(d, even_left, odd_left), d, out.row(x + 1) + y);
        hn::StoreU(hn::InterleaveLower(d, even_right, odd_right), d, out.row(x + 2) + y);
        hn::StoreU(hn::InterleaveUpper(d, even_right, odd_right), d, out.row(x + 3) + y);
      }
    }
  }
  return done;
#endif
}

void transpose_kernel(View in, View out) {
  const Size done = transpose_squares(in, out);
  for (int y = 0; y < in.size.height; ++y) {
    for (int x = y < done.height ? done.width : 0; x < in.size.width; ++x) {
      out.row(x)[y] = in.row(y)[x];
    }
  }
}

void box_kernel(View in, float radius, View out, Buffer& scratch) {
  const auto reach = static_cast<int>(radius);
  const auto whole = static_cast<std::uint32_t>(static_cast<float>(1 << 24) / (radius * 2 + 1));
  const std::uint32_t partial = ((1U << 24) - (2 * reach + 1) * whole) / 2;
  const int count = 4 * static_cast<int>(whole_vectors(in.size.width));
  const auto levels = [&](int y) {
    return reinterpret_cast<const std::uint8_t*>(in.row(std::clamp(y, 0, in.size.height - 1)));
  };
  std::uint32_t* HWY_RESTRICT sums = scratch.reset<std::uint32_t>(count);
  std::fill_n(sums, count, 0);
  for (int y = -reach - 1; y < reach; ++y) {
    const std::uint8_t* row = levels(y);
    for (int at = 0; at < count; ++at) sums[at] += row[at];
  }
  for (int y = 0; y < in.size.height; ++y) {
    const std::uint8_t* above = levels(y - reach - 1);
    const std::uint8_t* last = levels(y + reach);
    const std::uint8_t* below = levels(y + reach + 1);
    auto* HWY_RESTRICT to = reinterpret_cast<std::uint8_t*>(out.row(y));
    for (int at = 0; at < count; ++at) {
      sums[at] += last[at] - above[at];
      to[at] = (sums[at] * whole + (above[at] + below[at]) * partial + (1U << 23)) >> 24;
    }
  }
}

HWY_FLATTEN void convolve_kernel(View in, std::array<float, 9> weights, float offset, View out) {
  const int height = in.size.height;
  const int width = in.size.width;
  const auto start = static_cast<float>(offset + 0.5);
  for (int y = 0; y < height; ++y) {
    std::copy_n(in.row(y), width, out.row(y));
    if (y == 0 || y == height - 1) continue;
    const Pixel* above = in.row(y - 1);
    const Pixel* row = in.row(y);
    const Pixel* below = in.row(y + 1);
    Pixel* HWY_RESTRICT to = out.row(y);
    for (int x = 1; x < width - 1; ++x) {
      to[x] = by_channel([=](int at) {
        const auto along = [=](const Pixel* from, int first) {
          return level_of(from[x - 1], at) * weights[first] +
                 level_of(from[x], at) * weights[first + 1] +
                 level_of(from[x + 1], at) * weights[first + 2];
        };
        return to_level(start + along(below, 0) + along(row, 3) + along(above, 6));
      });
    }
  }
}

void merge_kernel(const std::array<View, 3>& in, View out) {
  const int width = out.size.width;
  for (int y = 0; y < out.size.height; ++y) {
    const std::array rows{in[0].row(y), in[1].row(y), in[2].row(y)};
    Pixel* HWY_RESTRICT to = out.row(y);
    for (int x = 0; x < width; ++x) {
      to[x] = (rows[0][x] & 0xFF) | (rows[1][x] & 0xFF00) | (rows[2][x] & 0xFF0000);
    }
  }
}

void pick_kernel(View in, int at, View out) {
  const int width = out.size.width;
  for (int y = 0; y < out.size.height; ++y) {
    const Pixel* from = in.row(y);
    Pixel* HWY_RESTRICT to = out.row(y);
    for (int x = 0; x < width; ++x) to[x] = static_cast<Pixel>(channel(from[x], at)) * 0x010101;
  }
}

void reduce_kernel(View in, Size block, View out) {
  std::vector<std::uint32_t> sums(std::size_t{4} * in.size.width);
  for (int y = 0; y < out.size.height; ++y) {
    const int rows = std::min(block.height, in.size.height - y * block.height);
    std::ranges::fill(sums, 0);
    for (int row = 0; row < rows; ++row) {
      const auto* from = reinterpret_cast<const std::uint8_t*>(in.row(y * block.height + row));
      std::transform(sums.begin(), sums.end(), from, sums.begin(), std::plus());
    }
    for (int x = 0; x < out.size.width; ++x) {
      const int columns = std::min(block.width, in.size.width - x * block.width);
      const std::uint32_t count = rows * columns;
      const auto scale = static_cast<std::uint32_t>(0x1p32F / static_cast<float>(count << 8));
      const std::uint32_t* first = &sums[std::size_t{4} * x * block.width];
      std::array<std::uint32_t, 4> total{};
      for (int column = 0; column < columns; ++column, first += 4) {
        for (int at = 0; at < 4; ++at) total[at] += first[at];
      }
      out.row(y)[x] = by_channel([&](int at) { return (total[at] + count / 2) * scale >> 24; });
    }
  }
}

}  // namespace
}  // namespace ringloader::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader {

HWY_EXPORT(blend_kernel);
HWY_EXPORT(box_kernel);
HWY_EXPORT(convolve_kernel);
HWY_EXPORT(merge_kernel);
HWY_EXPORT(pick_kernel);
HWY_EXPORT(reduce_kernel);
HWY_EXPORT(transpose_kernel);

void blend(View first, View second, float share, View out) {
  HWY_DYNAMIC_DISPATCH(blend_kernel)(first, second, share, out);
}

void transpose(View in, View out) { HWY_DYNAMIC_DISPATCH(transpose_kernel)(in, out); }

void box_blur_down(View in, float radius, View out, Buffer& scratch) {
  HWY_DYNAMIC_DISPATCH(box_kernel)(in, radius, out, scratch);
}

/// After Gwosdek and others, "Theoretical foundations of Gaussian convolution by extended box
/// filtering", 2011. Which steps are in doubles shows in the result.
float box_radius_for(float deviation, int passes) {
  const float variance = deviation * deviation / static_cast<float>(passes);
  const auto length = static_cast<float>(std::sqrt(12.0 * variance + 1));
  const auto reach = static_cast<float>(std::floor((length - 1.0) / 2));
  const float excess = (2 * reach + 1) * (reach * (reach + 1) - 3 * variance);
  return reach + excess / (6 * (variance - (reach + 1) * (reach + 1)));
}

void convolve(View in, const std::array<float, 9>& weights, float offset, View out) {
  HWY_DYNAMIC_DISPATCH(convolve_kernel)(in, weights, offset, out);
}

void reduce(View in, Size block, View out) { HWY_DYNAMIC_DISPATCH(reduce_kernel)(in, block, out); }

void merge_channels(const std::array<View, 3>& in, View out) {
  HWY_DYNAMIC_DISPATCH(merge_kernel)(in, out);
}

void pick_channel(View in, int at, View out) { HWY_DYNAMIC_DISPATCH(pick_kernel)(in, at, out); }

}  // namespace ringloader
#endif
