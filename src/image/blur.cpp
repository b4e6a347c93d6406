// Plain loops, which the compiler vectorises for each of Highway's targets.
#include "image/blur.h"

#include <algorithm>
#include <cmath>
#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/blur.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringloader::HWY_NAMESPACE {
namespace {

/// The weights run from the centre outwards. `line` has room for two rows and their margins.
void blur_kernel(View in, std::span<const float> down, std::span<const float> across, View out,
                 float* line) {
  const auto [height, width] = in.size;
  const std::ptrdiff_t count = std::ptrdiff_t{4} * width;
  const std::ptrdiff_t margin = 4 * std::ssize(across);
  float* HWY_RESTRICT sums = line;
  float* HWY_RESTRICT column = line + count + margin;
  const auto row = [=](int y) {
    return reinterpret_cast<const std::uint8_t*>(
        in.row(y < height ? std::abs(y) : 2 * (height - 1) - y));
  };
  for (int y = 0; y < height; ++y) {
    const std::uint8_t* HWY_RESTRICT centre = row(y);
    for (std::ptrdiff_t i = 0; i < count; ++i) column[i] = down[0] * static_cast<float>(centre[i]);
    for (int tap = 1; tap < std::ssize(down); ++tap) {
      const std::uint8_t* HWY_RESTRICT above = row(y - tap);
      const std::uint8_t* HWY_RESTRICT below = row(y + tap);
      const float weight = down[tap];
      for (std::ptrdiff_t i = 0; i < count; ++i)
        column[i] += weight * static_cast<float>(above[i] + below[i]);
    }
    for (std::ptrdiff_t far = 4; far < margin; far += 4) {
      std::copy_n(column + far, 4, column - far);
      std::copy_n(column + count - 4 - far, 4, column + count - 4 + far);
    }
    for (std::ptrdiff_t i = 0; i < count; ++i) sums[i] = across[0] * column[i];
    for (std::ptrdiff_t far = 4; far < margin; far += 4) {
      const float weight = across[far / 4];
      for (std::ptrdiff_t i = 0; i < count; ++i)
        sums[i] += weight * (column[i - far] + column[i + far]);
    }
    auto* HWY_RESTRICT to = reinterpret_cast<std::uint8_t*>(out.row(y));
    for (std::ptrdiff_t i = 0; i < count; ++i) to[i] = static_cast<int>(std::nearbyint(sums[i]));
  }
}

}  // namespace
}  // namespace ringloader::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader {
namespace {

/// Leaves out those that are too small to change a float's sum.
std::span<const float> gaussian(int radius, double sigma, float* weights) {
  const auto height = [=](int at) { return std::exp(-0.5 * (at / sigma) * (at / sigma)); };
  double total = 1;
  int count = 1;
  for (; count <= radius && height(count) > 1e-9; ++count) total += 2 * height(count);
  for (int at = 0; at < count; ++at) weights[at] = static_cast<float>(height(at) / total);
  return {weights, static_cast<std::size_t>(count)};
}

}  // namespace

HWY_EXPORT(blur_kernel);

void blur(View in, Size radius, float sigma, View out, Buffer& scratch) {
  const std::size_t line = std::size_t{8} * (in.size.width + radius.width + 1);
  auto* memory = scratch.reset<float>(line + radius.height + radius.width + 2);
  const auto down = gaussian(radius.height, sigma, memory + line);
  const auto across = gaussian(radius.width, sigma, memory + line + down.size());
  HWY_DYNAMIC_DISPATCH(blur_kernel)(in, down, across, out, memory);
}

}  // namespace ringloader
#endif
