// Plain loops, which the compiler vectorises for each of Highway's targets.
//
// Summing a column and then a row is far cheaper than torch's sum over the rectangle, and is within
// a known margin of it. So only a sum that near to a half is made again, in torch's order.
#include "image/blur.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/blur.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringloader::HWY_NAMESPACE {
namespace {

constexpr std::ptrdiff_t kBytes = sizeof(Pixel);
constexpr double kRounding = 0x1p-17;  ///< The most by which a float under 256 is rounded.
constexpr double kNegligible = 1e-9;
/// Keeps the smallest weights from being denormal, which is slow. It changes no rounding, since a
/// sum that would have been denormal is exact either way.
constexpr double kScale = 0x1p64;

struct Tap {
  std::ptrdiff_t offset;  ///< In bytes from the centre.
  float weight;           ///< Scaled.
};

struct Doubt {
  const std::uint8_t* centre;
  std::uint8_t* result;
};

int radius_of(std::span<const float> weights) { return static_cast<int>(weights.size() / 2); }

/// From the centre outwards, as far as they matter to the quick sum.
std::span<const float> outwards(std::span<const float> weights) {
  const auto half = weights.subspan(radius_of(weights));
  const auto matters = [](float weight) { return weight > kNegligible; };
  return half.first(half.rend() - std::find_if(half.rbegin(), half.rend(), matters));
}

/// Returns the image's place in its copy with a border.
View with_border(View in, Size radius, Buffer& storage) {
  const auto [height, width] = in.size;
  const View whole = make_image(storage, {height + 2 * radius.height, width + 2 * radius.width});
  const View inner = whole.part(Rect::at(radius.height, radius.width, in.size));
  for (int y = -radius.height; y < height + radius.height; ++y) {
    Pixel* const row = inner.row(y);
    std::copy_n(in.row(y < height ? std::abs(y) : 2 * (height - 1) - y), width, row);
    for (int far = 1; far <= radius.width; ++far) {
      row[-far] = row[far];
      row[width - 1 + far] = row[width - 1 - far];
    }
  }
  return inner;
}

/// Returns by how much torch's sum and the quick one can differ.
double list_taps(BlurWeights weights, std::ptrdiff_t stride, std::vector<Tap>& taps) {
  const auto [down, across] = weights;
  double margin = kRounding * (3.0 * (outwards(down).size() + outwards(across).size()) + 4) +
                  256 * kNegligible * static_cast<double>(down.size() + across.size());
  for (const std::span<const float> line : {down, across}) {  // The quick sum mirrors one half.
    for (int at = 0; at < radius_of(line); ++at) {
      margin += 256 * std::abs(double{line[at]} - line[line.size() - 1 - at]);
    }
  }
  for (int y = 0; y < std::ssize(down); ++y) {
    for (int x = 0; x < std::ssize(across); ++x) {
      const double weight = static_cast<float>(double{down[y]} * across[x]);
      if (weight == 0) continue;
      margin += std::min(kRounding, 255 * weight);
      taps.push_back({kBytes * ((y - radius_of(down)) * stride + x - radius_of(across)),
                      static_cast<float>(weight * kScale)});
    }
  }
  return margin;
}

/// Several at a time, as each multiply-add waits for the one before.
void sum_as_torch(std::span<const Doubt> doubts, std::span<const Tap> taps) {
  constexpr std::size_t kAtOnce = 8;
  for (std::size_t first = 0; first < doubts.size(); first += kAtOnce) {
    const std::size_t count = std::min(kAtOnce, doubts.size() - first);
    std::array<const std::uint8_t*, kAtOnce> centres{};
    for (std::size_t i = 0; i < kAtOnce; ++i) centres[i] = doubts[first + i % count].centre;
    std::array<float, kAtOnce> sums{};
    for (const auto [offset, weight] : taps) {
      for (std::size_t i = 0; i < kAtOnce; ++i) {
        sums[i] = std::fma(static_cast<float>(centres[i][offset]), weight, sums[i]);
      }
    }
    for (std::size_t i = 0; i < count; ++i) {
      *doubts[first + i].result = static_cast<int>(std::nearbyint(sums[i] / kScale));
    }
  }
}

void blur_kernel(View plain, BlurWeights weights, View out, Buffer& scratch) {
  const View in = with_border(plain, {radius_of(weights.down), radius_of(weights.across)}, scratch);
  std::vector<Tap> taps;
  const auto sure = static_cast<float>(0.5 - list_taps(weights, in.stride, taps));
  const auto down = outwards(weights.down);
  const auto across = outwards(weights.across);
  const std::ptrdiff_t count = kBytes * in.size.width;
  const std::ptrdiff_t side = kBytes * (std::ssize(across) - 1);
  const std::ptrdiff_t wide = count + 2 * side;
  std::vector<float> lines(count + wide);
  std::vector<std::uint8_t> flags(count);
  std::vector<Doubt> doubts;
  float* HWY_RESTRICT sums = lines.data();
  float* HWY_RESTRICT column = sums + count;
  std::uint8_t* HWY_RESTRICT is_near = flags.data();
  const auto row = [=](int y) { return reinterpret_cast<const std::uint8_t*>(in.row(y)) - side; };

  for (int y = 0; y < in.size.height; ++y) {
    const std::uint8_t* HWY_RESTRICT centre = row(y);
    for (std::ptrdiff_t i = 0; i < wide; ++i) column[i] = down[0] * static_cast<float>(centre[i]);
    for (int tap = 1; tap < std::ssize(down); ++tap) {
      const std::uint8_t* HWY_RESTRICT above = row(y - tap);
      const std::uint8_t* HWY_RESTRICT below = row(y + tap);
      const float weight = down[tap];
      for (std::ptrdiff_t i = 0; i < wide; ++i)
        column[i] += weight * static_cast<float>(above[i] + below[i]);
    }
    for (std::ptrdiff_t i = 0; i < count; ++i) sums[i] = across[0] * column[side + i];
    for (std::ptrdiff_t far = kBytes; far <= side; far += kBytes) {
      const float weight = across[far / kBytes];
      for (std::ptrdiff_t i = 0; i < count; ++i)
        sums[i] += weight * (column[side + i - far] + column[side + i + far]);
    }
    auto* HWY_RESTRICT to = reinterpret_cast<std::uint8_t*>(out.row(y));
    for (std::ptrdiff_t i = 0; i < count; ++i) {
      const float level = std::nearbyint(sums[i]);
      to[i] = static_cast<int>(level);
      is_near[i] = std::abs(sums[i] - level) >= sure ? 1 : 0;
    }
    for (std::ptrdiff_t i = 0; i < count; ++i) {
      const void* const found = std::memchr(is_near + i, 1, count - i);
      if (found == nullptr) break;
      i = static_cast<const std::uint8_t*>(found) - is_near;
      if (i % kBytes < 3) doubts.push_back({centre + side + i, to + i});
    }
  }
  sum_as_torch(doubts, taps);
}

}  // namespace
}  // namespace ringloader::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader {

HWY_EXPORT(blur_kernel);

void blur(View in, BlurWeights weights, View out, Buffer& scratch) {
  HWY_DYNAMIC_DISPATCH(blur_kernel)(in, weights, out, scratch);
}

}  // namespace ringloader
#endif
